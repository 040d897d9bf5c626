"""Decayed item counters."""
