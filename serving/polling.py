"""Waits for a condition that another process brings about."""

import time
from collections.abc import Callable


def poll(check: Callable[[], str | None], seconds: float, pause: float) -> str | None:
    """Calls `check` until it reports no problem. On timeout, returns the last problem."""
    deadline = time.monotonic() + seconds
    while (problem := check()) and time.monotonic() <= deadline:
        time.sleep(pause)
    return problem or None
