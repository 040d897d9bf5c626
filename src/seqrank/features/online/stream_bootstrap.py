"""The state that a service needs to continue from the end of the log with live rows."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from seqrank.core.config.data import Source
from seqrank.core.documents import Document
from seqrank.core.schema import FieldKind, Table
from seqrank.core.workspace.manifest import Span
from seqrank.features.counters.live_user_limits import StreamTail
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.online.seen_items import LoggedItems
from seqrank.features.online.visitor_links import PublishedLinks


class ParsingRules(Document):
    """How live rows are read, so that they mean what the same rows in a file mean."""

    FILE: ClassVar[str] = "terms.json"
    FORMAT: ClassVar[int] = 2

    fields: dict[Table, dict[str, FieldKind]]
    sources: dict[Table, Source]  # the settings that say what a value means, and none about the files
    span: Span | None  # of the log
    behaviors: list[str]
    clicks: list[str] | None  # the behaviours that are clicks; None means all
    window: int  # of attribution, in ms
    unavailable: list[str]
    has_catalogue: bool
    from_format_1: bool = False

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        source = {"behaviors": content.pop("renames"), "timezone": content.pop("timezone")}
        sources = dict.fromkeys(("events", "impressions", "items"), source)
        return content | {"sources": sources, "span": None, "has_catalogue": False, "from_format_1": True}


@dataclass(frozen=True)
class RecentKeys:
    """The sorted keys of all of a table's rows from `since` on."""

    since: int
    keys: Array


@dataclass(frozen=True)
class StreamBootstrap:
    events: RecentKeys
    impressions: RecentKeys
    # The log's last impressions and clicks, which live rows can still pair up with.
    last_impressions: pa.Table
    last_clicks: pa.Table
    activity: StreamTail
    exposures: StreamTail
    # [items] whether the catalogue lists it or, without a catalogue, whether it has rows from two users.
    recommendable: Array
    # A bootstrap of format 1 has none.
    seen: LoggedItems = field(default_factory=LoggedItems.none, metadata={"optional": True})
    links: PublishedLinks = field(default_factory=PublishedLinks.none, metadata={"optional": True})


def load_bootstrap(folder: Path, watermark: int) -> tuple[ParsingRules, StreamBootstrap]:
    rules, lacking = ParsingRules.load(folder), dict[str, Any]()
    if rules.from_format_1:
        lacking = dict.fromkeys(("activity", "exposures"), StreamTail.empty(watermark))
        lacking["recommendable"] = np.zeros(0, bool)
    return rules, arrays.load(StreamBootstrap, folder, **lacking)
