"""Pushes the journal's events and impressions to their live views, through Feast's push sources."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from feast import FeatureStore

from seqrank.core.journal.base import COUNTER_BITS, JournalEntry
from seqrank.core.workspace.feature_pointer import FeaturePointer
from seqrank.feature_repo.store.online_io import read_rows, to_columns, to_history
from seqrank.feature_repo.views import LIVE, TIMESTAMP, LiveView
from seqrank.features.online.live_sequences import kept_lengths, rows_of, user_event
from seqrank.features.online.user_features import UserEvent, UserHistory

Arrivals = Mapping[str, list[tuple[UserEvent, int]]]  # by user, each with its journal offset


def push_events(feast: FeatureStore, published: FeaturePointer, entries: Sequence[JournalEntry]) -> None:
    """Merges these entries into each user's rows of `recent` and `recent_exposures`.

    Pushing the same entries again changes nothing, so a writer may die before it records its progress.
    """
    for table, length in kept_lengths(published).items():
        arrived: Arrivals = defaultdict(list)
        for offset, row in rows_of(table, entries):
            arrived[row["user_id"]].append((user_event(published, table, row), offset))
        if arrived:
            view, source = LIVE[table]
            rows = _merged_rows(feast, view, arrived, published.journal_offset, length)
            feast.push(source, pd.DataFrame(rows, columns=[view.ENTITY, *view.columns, TIMESTAMP]))


def _merged_rows(
    feast: FeatureStore, view: LiveView, arrived: Arrivals, after: int, length: int
) -> Iterator[list[Any]]:
    for user_id, (*columns, offsets) in zip(arrived, read_rows(feast, view, list(arrived)), strict=True):
        both = [*zip(to_history(columns).events(), offsets or (), strict=True), *arrived[user_id]]
        # An event that is sent again after a run has logged it stays here. A read drops it as a duplicate.
        live = [(event, offset) for event, offset in both if offset > after]
        kept = UserHistory().merged(event for event, _ in live).last(length)
        offset_of = {event.key: offset for event, offset in reversed(live)}
        stamp = _stamp(max(offset for _, offset in both))
        yield [user_id, *to_columns(kept, view), [offset_of[key] for key in kept.keys], stamp]


def _stamp(offset: int) -> pd.Timestamp:
    """Returns a timestamp that rises with the journal offset, so that Redis drops a stale writer's row."""
    milliseconds, counter = divmod(offset, 1 << COUNTER_BITS)
    return pd.Timestamp(milliseconds * 1000 + counter, unit="us", tz="UTC")
