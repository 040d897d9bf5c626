"""Access to Feast's store."""
