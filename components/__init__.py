"""The steps: typed functions from paths and config to artifacts."""
