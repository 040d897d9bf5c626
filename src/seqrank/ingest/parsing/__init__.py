"""Raw tables as typed rows."""
