"""Starting and packaging the service."""
