"""How steps tell whoever is watching how far they are. The CLI installs a display; by default, logging."""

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
    """A stretch of work. Call what it yields with each amount done."""
    return _display(description, total)
