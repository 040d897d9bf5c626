"""Garbage collector settings, which each of seqrank's own processes applies at start-up."""

import gc


def collect_less_often() -> None:
    """Raises the collector's thresholds, whose defaults slow down imports and the loading of the store."""
    gc.set_threshold(100_000, 20, 20)
