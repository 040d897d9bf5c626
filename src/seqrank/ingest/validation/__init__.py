"""Checks on new data."""
