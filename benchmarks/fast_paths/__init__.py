"""Measures what each hand-written fast path gains over its plain equivalent.

A task folder goes in, and a table of ratios comes out. Read comparison.py first: it has the method. plain.py
has the plain equivalents, and each other module measures the paths of one area.
"""
