"""Numeric context as a signal, so that it gets bins like the others."""

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.features.signals.raw_features import RawFeatures
from seqrank.features.signals.registry import signal


def _numeric_fields(contract: Contract) -> int:
    return sum(field.kind == "numeric" for field in contract.context_fields)


@signal("context_amounts", "affinity", _numeric_fields)
def context_amounts(raw: RawFeatures) -> Array:
    """As one input among a thousand bins, even a decisive search score would be learnt slowly."""
    return raw.candidates.context.numbers[:, ::2]
