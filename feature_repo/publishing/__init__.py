"""Writing features to the store."""
