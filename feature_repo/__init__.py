"""Feast definitions, publishing and reading."""
