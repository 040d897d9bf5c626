"""Features for training and batch scoring."""
