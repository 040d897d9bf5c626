"""What a service must know of the log to carry on where it ends."""

from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from seqrank.core.documents import Document
from seqrank.core.schema import FieldKind, Table
from seqrank.features.arrays import Array


class Terms(Document):
    """How live rows are read, so that they mean what the same rows in a file mean."""

    FILE: ClassVar[str] = "terms.json"

    fields: dict[Table, dict[str, FieldKind]]
    renames: dict[str, str]  # of behaviours
    behaviors: list[str]
    timezone: str
    clicks: list[str] | None  # the behaviours that are clicks; None means all
    window: int  # of attribution, in ms
    unavailable: list[str]


@dataclass(frozen=True)
class Keys:
    """The sorted keys of a table's newest rows: of every row from `since` on."""

    since: int
    keys: Array


@dataclass(frozen=True)
class Seam:
    events: Keys
    impressions: Keys
    # The log's last impressions and clicks, which live rows can still pair up with.
    last_impressions: pa.Table
    last_clicks: pa.Table
