"""What each of seqrank's own processes does first."""

import gc


def collect_less_often() -> None:
    """At Python's default pace, half of the time that importing Feast takes goes to looking for cycles."""
    gc.set_threshold(100_000, 20, 20)
