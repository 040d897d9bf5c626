"""Pushes the journal's events to the `recent` view, through Feast's push source."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from feast import FeatureStore

from seqrank.core.journal.base import COUNTER_BITS, JournalEntry
from seqrank.core.workspace.feature_pointer import FeaturePointer
from seqrank.feature_repo.definitions import PUSH_SOURCE
from seqrank.feature_repo.store.online_io import read_rows, to_history
from seqrank.feature_repo.views import NO_DWELL, RECENT, TIMESTAMP
from seqrank.features.online.user_features import UserEvent, UserHistory


def push_events(feast: FeatureStore, published: FeaturePointer, entries: Sequence[JournalEntry]) -> None:
    """Merges these entries' events into each user's row of `recent`.

    Pushing the same entries again changes nothing, so a writer may die before it records its progress.
    """
    arrived: dict[str, list[tuple[UserEvent, int]]] = defaultdict(list)
    for entry in entries:
        for row in entry.rows if entry.kind == "events" else ():
            arrived[row["user_id"]].append((UserEvent.of(row), entry.offset))
    if not arrived:
        return
    rows = []
    for user_id, (*columns, offsets) in zip(arrived, read_rows(feast, RECENT, list(arrived)), strict=True):
        both = [*zip(to_history(columns).events(), offsets or (), strict=True), *arrived[user_id]]
        # An event that is sent again after a run has logged it stays here. A read drops it as a duplicate.
        live = [(event, offset) for event, offset in both if offset > published.journal_offset]
        kept = UserHistory().merged(event for event, _ in live).last(published.history)
        offset_of = {event.key: offset for event, offset in reversed(live)}
        kept = kept._replace(dwells=[each if each == each else NO_DWELL for each in kept.dwells])
        stamp = _stamp(max(offset for _, offset in both))
        rows.append([user_id, *map(list, kept), [offset_of[key] for key in kept.keys], stamp])
    feast.push(PUSH_SOURCE, pd.DataFrame(rows, columns=[RECENT.ENTITY, *RECENT.columns, TIMESTAMP]))


def _stamp(offset: int) -> pd.Timestamp:
    """Returns a timestamp that rises with the journal offset, so that Redis drops a stale writer's row."""
    milliseconds, counter = divmod(offset, 1 << COUNTER_BITS)
    return pd.Timestamp(milliseconds * 1000 + counter, unit="us", tz="UTC")
