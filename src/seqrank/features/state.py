"""The item features that a service holds in memory, as of the end of the log."""

from dataclasses import dataclass
from typing import Self

from seqrank.features.contract import StateSpec
from seqrank.features.counters import Counters, activity_channels, exposure_channels
from seqrank.features.replay import counted_activity
from seqrank.features.similarity import Similarity, build_similarity
from seqrank.features.timeline import Attributes, Timeline


@dataclass(frozen=True)
class ItemState:
    """Save and load it with `features.arrays`."""

    items: Attributes
    activity: Counters
    exposures: Counters
    similarity: Similarity

    @classmethod
    def of(cls, timeline: Timeline, spec: StateSpec) -> Self:
        activity, exposures = Counters.empty(activity_channels(spec)), Counters.empty(exposure_channels())
        activity.add(counted_activity(timeline, spec))
        exposures.add(timeline.exposures)
        similarity = build_similarity(timeline.touches, timeline.end, spec.similarity)
        return cls(timeline.items, activity, exposures, similarity)
