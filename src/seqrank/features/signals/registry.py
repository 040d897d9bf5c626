"""Declaring signals, and finding those that a feature contract names."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from seqrank.core.config.models import SignalGroup
from seqrank.core.errors import SeqrankError
from seqrank.features.contract import FORMAT_1_SIGNALS, Contract
from seqrank.features.data.arrays import Array

if TYPE_CHECKING:
    from seqrank.features.signals.raw_features import RawFeatures

type Kernel = Callable[[RawFeatures], Array]


@dataclass(frozen=True)
class Signal:
    name: str
    group: SignalGroup
    width: Callable[[Contract], int]
    kernel: Kernel

    @property
    def family(self) -> str:
        """The name up to its dot. The report judges a family's signals together."""
        return self.name.partition(".")[0]


_DECLARED: dict[str, Signal] = {}


def signal(
    name: str, group: SignalGroup, width: int | Callable[[Contract], int] = 1
) -> Callable[[Kernel], Kernel]:
    """Declares a signal. The decorated kernel returns [candidates, width], or [candidates] for a width of 1.

    A width of 0 says that the signal does not apply to a contract. Bundles refer to a signal by its name, so
    give it a new name if you change what it computes.
    """

    def declare(kernel: Kernel) -> Kernel:
        if name in _DECLARED:
            raise SeqrankError(f'Two signals are called "{name}". Rename the one in {kernel.__module__}.')
        _DECLARED[name] = Signal(name, group, width if callable(width) else lambda _: width, kernel)
        return kernel

    return declare


@cache
def declared() -> dict[str, Signal]:
    """Every signal that a module of this package declares, by name. The oldest come first."""
    package = importlib.import_module(__name__.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    return {name: _DECLARED[name] for name in (*FORMAT_1_SIGNALS, *sorted(_DECLARED))}


def signal_columns(contract: Contract) -> list[tuple[Signal, slice]]:
    """The contract's signals that apply to it, each with its columns of `Inputs.signals`."""
    known, placed, start = declared(), [], 0
    for name in contract.signal_names:
        if name not in known:
            raise SeqrankError(
                f'The model reads the signal "{name}", which this installation of seqrank does not declare. '
                "Use the code that trained it."
            )
        if width := known[name].width(contract):
            placed.append((known[name], slice(start, start := start + width)))
    return placed


def signal_groups(contract: Contract) -> list[SignalGroup]:
    """The group of each column of `Inputs.signals`."""
    return [each.group for each, at in signal_columns(contract) for _ in range(at.start, at.stop)]
