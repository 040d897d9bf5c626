"""Features for the service."""
