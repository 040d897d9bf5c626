"""The bundle, the ranker that runs it, and metrics."""
