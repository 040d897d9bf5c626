"""Builds each view's rows from the arrays that training reads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import duckdb
import numpy as np
import pyarrow as pa

from seqrank.core.clock import MAX_TIME
from seqrank.feature_repo.point_in_time_sql import context_json
from seqrank.feature_repo.views import (
    NO_DWELL,
    TIMESTAMP,
    CountersView,
    ExposuresView,
    HistoryView,
    ProfileView,
    UserView,
    feature_name,
)
from seqrank.features.counters.decayed import Counters
from seqrank.features.data.arrays import Array, grown, offsets_of
from seqrank.features.data.tables import Events, Timeline, UserExposures
from seqrank.features.encoding.vocabulary import kinds
from seqrank.features.offline.sorted_log import SortedLog


@dataclass(frozen=True)
class ViewRows:
    """A view's entity ids, and a function that builds the rows of any subset of them."""

    ids: pa.Array
    weights: Array  # roughly the values in each row
    build: Callable[[Array], pa.Table]  # from ascending positions in `ids` to features and a time in ms

    def chunks(self, positions: Array, weight: int) -> Iterator[Array]:
        """Splits the row positions into consecutive chunks of about `weight` values."""
        totals = np.cumsum(self.weights[positions])
        if len(positions):
            ends = np.unique(np.searchsorted(totals, np.arange(weight, totals[-1], weight)) + 1)
            yield from (part for part in np.split(positions, ends) if len(part))


def user_rows(view: UserView, log: SortedLog, now: int) -> ViewRows:
    """Returns every user's current row, opening one shard at a time.

    A profile that is dated after `now` is left for a later run.
    """

    @lru_cache(1)
    def of_shard(shard: int) -> ViewRows:
        timeline = log.timeline(shard)
        if isinstance(view, ProfileView):
            users, before = np.flatnonzero(timeline.users.newest), max(now, timeline.end)
        else:
            users, before = np.flatnonzero(np.diff(_sequences(view, timeline).offsets)), MAX_TIME
        return rows_at(view, timeline, users, np.full(len(users), before))

    ids, weights = zip(*((each.ids, each.weights) for each in map(of_shard, log.shards)), strict=True)
    starts = offsets_of(np.array([len(each) for each in ids]))

    def build(positions: Array) -> pa.Table:
        shards = np.searchsorted(starts, positions, side="right") - 1
        own = ((shard, positions[shards == shard] - starts[shard]) for shard in np.unique(shards).tolist())
        return pa.concat_tables(of_shard(shard).build(rows) for shard, rows in own)

    whole = pa.concat_arrays([each.cast(pa.large_string()) for each in ids])
    return ViewRows(whole, np.concatenate(weights), build)


def rows_at(view: UserView, timeline: Timeline, users: Array, before: Array) -> ViewRows:
    """Returns each user's row as it was at their time in `before`."""
    if isinstance(view, ProfileView):
        return _profiles(view, timeline, users, before)
    return _histories(view, timeline, users, before)


def _sequences(view: HistoryView | ExposuresView, timeline: Timeline) -> Events | UserExposures:
    return timeline.events if isinstance(view, HistoryView) else timeline.exposures


def _histories(
    view: HistoryView | ExposuresView, timeline: Timeline, users: Array, before: Array
) -> ViewRows:
    whole, events = _sequences(view, timeline), timeline.events
    starts, lengths = whole.histories(users, before, view.length)
    item_ids, behaviors = (
        timeline.items.ids["id"].combine_chunks(),
        timeline.behaviors["name"].combine_chunks(),
    )

    def details(rows: Array) -> list[pa.Array | Array]:
        if isinstance(view, ExposuresView):
            return [_contexts(view, timeline.exposures.context, rows)]
        return [behaviors.take(events.behavior[rows]), np.nan_to_num(events.dwell[rows], nan=NO_DWELL)]

    def build(positions: Array) -> pa.Table:
        rows, offsets = (
            whole.rows(starts[positions], lengths[positions], before[positions]),
            offsets_of(lengths[positions]).astype(np.int32),
        )
        columns = item_ids.take(whole.item[rows]), whole.time[rows], *details(rows), whole.key[rows]
        lists = (pa.ListArray.from_arrays(offsets, column) for column in columns)
        # The 0 is for users without a row, of whom only the consistency check asks.
        stamps = np.append(0, whole.time[rows] + 1)[offsets[1:]]
        return pa.table([*lists, stamps], [*view.columns, TIMESTAMP])

    return ViewRows(timeline.users.ids["id"].take(users).combine_chunks(), lengths + 10, build)


def _contexts(view: ExposuresView, context: pa.Table, rows: Array) -> pa.Array:
    held = kinds(context)
    shown = pa.table(
        {"key": rows} | {name: context[name].take(rows) for name in view.context if name in held}
    )
    with duckdb.connect() as db:
        db.register("shown", shown)
        texts = db.sql(f"SELECT {context_json(view, 'shown', held)} FROM shown").to_arrow_table()
    return texts[0].combine_chunks()


def _profiles(view: ProfileView, timeline: Timeline, users: Array, before: Array) -> ViewRows:
    attributes = timeline.users
    versions, held = attributes.rows(users, before), kinds(attributes.values)

    def build(positions: Array) -> pa.Table:
        rows = versions[positions]
        columns = {
            feature_name(name): attributes.values[name].take(rows)
            if held.get(name) == kind
            else pa.nulls(len(rows))
            for name, kind in view.fields.items()
        }
        return pa.table(columns | {TIMESTAMP: np.maximum(attributes.valid_from[rows] + 1, 0)})

    ids = attributes.ids["id"].take(users).combine_chunks()
    return ViewRows(ids, np.full(len(users), 2 * len(view.fields) + 10), build)


def counter_rows(view: CountersView, log: SortedLog, counters: Counters) -> ViewRows:
    """Returns the decayed counts of every item that has an id and an event."""
    site = log.site
    active = (
        grown(counters.first, len(site.first_seen) + 1, MAX_TIME)[1 : len(site.first_seen) + 1] < MAX_TIME
    )
    items, channels = np.flatnonzero(active & ~site.anonymous), len(counters.kinds)

    def build(positions: Array) -> pa.Table:
        rows = items[positions] + 1
        offsets = np.arange(len(rows) + 1, dtype=np.int32) * channels
        counts = pa.ListArray.from_arrays(offsets, counters.counts[rows].ravel())
        last = counters.last[rows]
        return pa.table([counts, counters.first[rows], last, last + 1], [*view.columns, TIMESTAMP])

    return ViewRows(
        site.items.ids["id"].take(items).combine_chunks(), np.full(len(items), channels + 10), build
    )
