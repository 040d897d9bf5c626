"""Raw values as a model's codes."""
