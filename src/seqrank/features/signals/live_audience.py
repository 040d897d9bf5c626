"""How well the user matches those who have touched the candidate since the similarity snapshot."""

import numpy as np

from seqrank.features.contract import Contract
from seqrank.features.data.arrays import Array
from seqrank.features.signals.raw_features import RawFeatures
from seqrank.features.signals.registry import signal

SMOOTHING = 5  # average users that are added to every audience
STRONGEST = 6  # directions, which get columns of their own


def _strongest(contract: Contract) -> int:
    return min(STRONGEST, contract.state.similarity.rank // 4)


@signal("live_audience", "similarity", lambda contract: (5 + _strongest(contract)) * contract.reads_audiences)
def live_audience(raw: RawFeatures) -> Array:
    """The user's taste times the audience's mean, how active each is, and the audience's size."""
    assert raw.candidates.audiences
    sums, own = raw.candidates.audiences.sums, raw.per_candidate(raw.candidates.audiences.own)
    size = np.maximum(sums[:, -1], 0)
    mean = sums[:, :-1] / (size[:, None] + SMOOTHING)
    products = mean * own[:, :-1]
    taste = products[:, :-1].sum(axis=1), products[:, : _strongest(raw.contract)]
    return np.column_stack([*taste, products[:, -1], mean[:, -1], own[:, -2], np.log1p(size)])
