"""A worker's state and background tasks."""
