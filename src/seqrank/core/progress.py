"""Progress reporting and the package's logger. The CLI installs a display; without one, tasks are silent."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

log = logging.getLogger("seqrank")


@contextmanager
def _silent(description: str, total: float | None) -> Iterator[Advance]:
    yield lambda amount: None


_display: Display = _silent


def show_with(display: Display) -> None:
    global _display
    _display = display


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """Reports a piece of work while the context is open. Call the yielded function with each amount done."""
    return _display(description, total)
