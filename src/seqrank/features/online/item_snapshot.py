"""The item features that a service holds in memory, as of the end of the log."""

from dataclasses import dataclass
from typing import ClassVar, Self

from seqrank.core.clock import MAX_TIME
from seqrank.core.documents import Document
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import FeaturePointer, require_published
from seqrank.features.contract import StateSpec
from seqrank.features.counters.decayed import Counters
from seqrank.features.data import arrays
from seqrank.features.data.tables import Attributes
from seqrank.features.offline.sorted_log import STREAMS, SortedLog
from seqrank.features.similarity.snapshot import Similarity


class ItemStateInfo(Document):
    """Describes an item state. It is written after the state's arrays, in the same folder."""

    FILE: ClassVar[str] = "state.json"
    FORMAT: ClassVar[int] = 2

    spec: StateSpec


@dataclass(frozen=True)
class ItemState:
    """The items' attributes, counters and similarity. `features.data.arrays` saves and loads it."""

    items: Attributes
    activity: Counters
    exposures: Counters
    similarity: Similarity

    @classmethod
    def of(cls, log: SortedLog, spec: StateSpec) -> Self:
        activity, exposures = (
            log.counter_history(name, spec).before(log.extent.clocks[name] + 1 if spec.bounded else MAX_TIME)
            for name in STREAMS
        )
        return cls(log.site.items, activity, exposures, log.similarity(log.extent.end, spec.similarity))


def load_state(workspace: Workspace, spec: StateSpec) -> ItemState:
    """Loads the published state that a model with this spec reads."""
    published = require_published(workspace)
    if spec.version not in published.states:
        raise SeqrankError(
            f"{workspace} has no published item state {spec.version}. `seqrank run` restores it."
        )
    return open_state(workspace, published, spec.version)[1]


def open_state(workspace: Workspace, published: FeaturePointer, version: str) -> tuple[StateSpec, ItemState]:
    folder = (workspace.features / published.states[version]).local()
    return ItemStateInfo.load(folder).spec, arrays.load(ItemState, folder)
