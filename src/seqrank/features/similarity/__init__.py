"""Item-to-item similarity."""
