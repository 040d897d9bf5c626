"""Slices shards down to the rows that some requests need, and concatenates the slices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqrank.features.data.arrays import Array, offsets_of, spans
from seqrank.features.data.tables import (
    Attributes,
    Events,
    FirstInteractions,
    Requests,
    Shard,
    UserExposures,
    UserKeys,
)


class ShardSlice(NamedTuple):
    shard: Shard
    events: Array  # each event's row in the original shard


class Reach(NamedTuple):
    """How far back some requests read: the rows from `since` on, and `length` more before that."""

    since: Array | int  # for each user, or for all
    length: int


def slice_shard(
    shard: Shard, users: Array, history: Reach, exposures: Reach, impressions: Array
) -> ShardSlice:
    """Returns the part of a shard that belongs to `users`, with the given rows of its impressions.

    Both index arrays are sorted.
    """
    first_interactions, shown = shard.first_interactions, shard.impressions.take(impressions)
    interaction_counts = first_interactions.offsets[users + 1] - first_interactions.offsets[users]
    firsts = spans(first_interactions.offsets[users], interaction_counts)
    events, rows = _slice_sequences(shard.events, users, history)
    sliced = Shard(
        _profiles(shard.users, users),
        events,
        FirstInteractions(
            offsets_of(interaction_counts), first_interactions.item[firsts], first_interactions.time[firsts]
        ),
        replace(
            shown,
            user=np.searchsorted(users, shown.user).astype(np.int32),
            context_row=np.arange(len(shown.item)),
            context=_take(shown.context, shown.context_row),
        ),
        shard.impression_keys[impressions],
        _slice_sequences(shard.exposures, users, exposures)[0],
        UserKeys(shard.user_keys.key[users]),
    )
    return ShardSlice(sliced, rows)


def _slice_sequences[T: (Events, UserExposures)](whole: T, users: Array, reach: Reach) -> tuple[T, Array]:
    starts, _ = whole.histories(users, np.full(len(users), reach.since), reach.length)
    lengths = whole.offsets[users + 1] - starts
    rows = spans(starts, lengths)
    columns: dict[str, Any] = {
        name: _take(column, rows) if isinstance(column, pa.Table) else column[rows]
        for name, column in vars(whole).items()
        if name != "offsets" and (name not in ("known", "linked") or len(column))
    }
    return type(whole)(offsets_of(lengths), **columns), rows


def join(shards: Sequence[Shard]) -> Shard:
    """Concatenates shards, and renumbers their users, events and impressions."""
    users, shown = [each.users for each in shards], [each.impressions for each in shards]
    first_users = offsets_of(np.array([len(each) for each in users]))
    first_rows = offsets_of(np.array([len(each.previous) for each in users]))

    def links(name: str) -> Array:
        moved = zip((getattr(each, name) for each in users), first_rows, strict=False)
        return np.concatenate([np.where(rows > 0, rows + first, 0) for rows, first in moved]).astype(np.int32)

    candidates = _columns(shown, "time", "offsets", "item", "label", "position", "outcomes", "values")
    owners = [each.user + first for each, first in zip(shown, first_users, strict=False)]
    exposures = [each.exposures for each in shards]
    return Shard(
        Attributes(
            pa.concat_tables(each.ids for each in users),
            links("newest"),
            links("previous"),
            np.concatenate([each.valid_from for each in users]),
            pa.concat_tables(each.values for each in users).combine_chunks(),
        ),
        Events(**_columns([each.events for each in shards], *vars(shards[0].events))),
        FirstInteractions(
            **_columns([each.first_interactions for each in shards], *vars(shards[0].first_interactions))
        ),
        Requests(
            user=np.concatenate(owners).astype(np.int32),
            context_row=np.arange(len(candidates["item"])),
            context=pa.concat_tables(each.context for each in shown).combine_chunks(),
            **candidates,
        ),
        np.concatenate([each.impression_keys for each in shards]),
        UserExposures(
            context=pa.concat_tables(each.context for each in exposures),
            **_columns(exposures, "offsets", "item", "time", "key", "known"),
        ),
        UserKeys(np.concatenate([each.user_keys.key for each in shards])),
    )


def _columns(records: Sequence[object], *names: str) -> dict[str, Array]:
    columns = {name: [getattr(each, name) for each in records] for name in names}
    offsets = offsets_of(np.concatenate([np.diff(each) for each in columns.pop("offsets")]))
    return {"offsets": offsets} | {name: np.concatenate(parts) for name, parts in columns.items()}


def _profiles(profiles: Attributes, users: Array) -> Attributes:
    kept, rows = np.arange(len(profiles.previous)) == 0, profiles.newest[users]
    while len(rows := rows[rows > 0]):
        kept[rows], rows = True, profiles.previous[rows]
    moved = (np.cumsum(kept) - 1).astype(np.int32)
    return Attributes(
        profiles.ids.take(users),
        moved[profiles.newest[users]],
        moved[profiles.previous[kept]],
        profiles.valid_from[kept],
        _take(profiles.values, np.flatnonzero(kept)),
    )


def _take(table: pa.Table, rows: Array) -> pa.Table:
    return table.take(rows) if table.num_columns else table
