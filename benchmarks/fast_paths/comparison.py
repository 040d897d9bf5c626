"""The method: time the code as it is, then with one fast path at a time replaced by its plain equivalent."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.ratios import Ratio

TARGET = 1.2

Swap = tuple[Any, str, Any]  # a module or a class, one of its attributes, and the replacement
Paths = Mapping[str, tuple[str, Sequence[Swap]]]  # by fast path: what replaces it, and the swaps that do so


@dataclass(frozen=True)
class Comparison:
    task: Path
    folder: Path  # for temporary files
    rounds: int
    users: int  # in a simulated log
    processor_time: bool

    def now(self) -> float:
        """Returns wall-clock seconds, or the processor seconds of this process and its ended children."""
        if self.processor_time:
            return time.process_time() + os.times().children_user + os.times().children_system
        return time.perf_counter()

    def seconds(self, work: Callable[[], object]) -> float:
        start = self.now()
        work()
        return self.now() - start

    def compare(self, figure: str, unit: str, measure: Callable[[], float], paths: Paths) -> list[Ratio]:
        """Returns a ratio for each path. The variants take turns, and the best round of each counts."""
        print(f"Measuring {figure}...", file=sys.stderr)
        variants: list[Sequence[Swap]] = [(), *(swaps for _, swaps in paths.values())]
        results = np.empty((self.rounds, len(variants)))
        for round_, variant in np.ndindex(results.shape):
            with ExitStack() as stack:
                for swap in variants[variant]:
                    stack.enter_context(patch.object(*swap))
                results[round_, variant] = measure()
        is_time = unit != "rows/s"
        ours, *others = (results.min(axis=0) if is_time else results.max(axis=0)).tolist()
        return [
            Ratio(f"{path}: {figure}", ours, theirs, unit, against, TARGET, is_time)
            for (path, (against, _)), theirs in zip(paths.items(), others, strict=True)
        ]

    def compare_times(self, figure: str, work: Callable[[], object], paths: Paths) -> list[Ratio]:
        return self.compare(figure, "s", lambda: self.seconds(work), paths)


def interpreted(module: Any, *kernels: str) -> list[Swap]:
    """Replaces Numba kernels that have no array form by the same loops in Python."""
    return [(module, name, getattr(module, name).py_func) for name in kernels]


def everywhere(function: Any, replacement: Any) -> list[Swap]:
    """Replaces a function or a class in every module that has imported it."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("seqrank.")]
    name = function.__name__
    return [(module, name, replacement) for module in modules if vars(module).get(name) is function]
