"""Feast definitions, publishing and reading."""

import gc
import importlib
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """For work that makes many objects and no garbage. Scanning them for some takes a third of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _import_feast() -> None:
    """Left alone, it loads PyTorch wherever that is installed, and turns on every library's deprecations."""
    hidden = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        with uncollected(), warnings.catch_warnings():
            importlib.import_module("feast")
    finally:
        if hidden:
            del sys.modules["torch"]


_import_feast()
