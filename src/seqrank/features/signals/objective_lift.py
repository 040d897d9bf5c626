"""A signal for models with objectives: how much more often than usual an item leads to each."""

import numpy as np

from seqrank.features.contract import Contract
from seqrank.features.counters.decayed import ANY, FOREVER, activity_channels
from seqrank.features.data.arrays import Array
from seqrank.features.signals.raw_features import RawFeatures
from seqrank.features.signals.registry import signal


def _counted_objectives(contract: Contract) -> list[int]:
    """Returns the counters' kind of each objective that has counters of its own."""
    counted = contract.state.counted_behaviors
    return [counted.index(each.name) for each in contract.objectives if each.name in counted]


@signal("item_objective_lift", "counters", lambda contract: len(_counted_objectives(contract)))
def objective_lift(raw: RawFeatures) -> Array:
    """The log of the item's events of each objective, over those expected at the site's mix of behaviours.

    One event on each side smooths it, since most items have had few events of a rare behaviour, or none.
    """
    activity, channels = raw.candidates.activity, activity_channels(raw.contract.state)
    every = [channels.index((ANY, FOREVER))]
    own = [channels.index((kind, FOREVER)) for kind in _counted_objectives(raw.contract)]
    usual = raw.per_candidate((activity.totals[:, own] + 1) / (activity.totals[:, every] + 10))
    return np.log((activity.counts[:, own] + 1) / (activity.counts[:, every] * usual + 1))
