"""Files as raw tables."""
