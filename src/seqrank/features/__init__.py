"""Histories, counters, similarity and negative sampling."""
