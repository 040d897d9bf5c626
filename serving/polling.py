"""Waiting for other processes."""

import time
from collections.abc import Callable


def poll(check: Callable[[], str | None], seconds: float, pause: float) -> str | None:
    """Until nothing is lacking. Says what still was when time ran out."""
    deadline = time.monotonic() + seconds
    while (problem := check()) and time.monotonic() <= deadline:
        time.sleep(pause)
    return problem or None
