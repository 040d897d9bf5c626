"""The log as sorted arrays."""
