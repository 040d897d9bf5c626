"""Builds a dataset from a sorted log. Everything is fitted on data from before the validation window."""

from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from seqrank.core import progress
from seqrank.core.clock import DAY, HOUR, MAX_TIME, MIN_TIME
from seqrank.core.config.features import FeaturesConfig, RequestsConfig
from seqrank.core.executor import Executor
from seqrank.core.schema import Table
from seqrank.features.contract import RESERVED, Contract, Owner, StateSpec
from seqrank.features.counters.decayed import EMPTY_STREAM
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array, grouped, spans
from seqrank.features.data.tables import CLICKED, Stream
from seqrank.features.encoding.vocabulary import (
    BEHAVIOR,
    ITEM_ID,
    FieldStats,
    Vocabulary,
    add_field_stats,
    field_stats,
    frequent,
)
from seqrank.features.offline.content_fitting import ContentFitter
from seqrank.features.offline.dataset import (
    BEHIND,
    LARGE_LOG,
    DatasetInfo,
    Provenance,
    SharedArrays,
    exposure_reach,
    lagged,
    longest_lag,
)
from seqrank.features.offline.outcomes import fit_objectives
from seqrank.features.offline.rank_partition import RankPartition
from seqrank.features.offline.sorted_log import SortedLog
from seqrank.features.offline.splits import Split, split
from seqrank.features.signals.registry import declared

COUNTED_BEHAVIORS = 10
RESPONSES = 3  # the commonest behaviours, whose rates among a user's exposures are features
POOL = 4_000_000  # events that negatives are drawn from; a longer log is subsampled

ShardStats = tuple[dict[str, FieldStats], dict[str, FieldStats]]  # of the profiles and of the context


def prepare(
    executor: Executor,
    log: SortedLog,
    features: FeaturesConfig,
    requests: RequestsConfig,
    origin: Provenance,
    unread: Mapping[Table, Collection[str]] | None = None,
    parent: Path | None = None,
) -> DatasetInfo:
    """Splits the log, fits the vocabulary, and builds the similarity snapshots.

    It writes its files into the log's folder, and returns the summary for the caller to save. Models do not
    read the `unread` fields. `parent` is the champion's bundle, whose embedded texts can be used again.
    """
    with executor.scratch() as scratch, progress.task("Splitting and fitting"):
        windows, times = split(executor, log, requests, scratch)
        stats = executor.map_reduce(partial(_store_part, log, windows, features), log.shards, _add_both)
        count = partial(_Appearances.of, log, windows.validation_from, features.min_count)
        seen = executor.map_reduce(count, log.time_partitions, _Appearances.add)
        contract, vocabulary = _fit(log, windows, times, seen, stats, features, unread or {}, parent)
        contract.objectives = fit_objectives(executor, log, windows)

        pool = (
            EMPTY_STREAM
            if log.extent.has_exposures
            else _sample_events(executor, log, seen.behaviors.sum() // POOL or 1)
        )
        arrays.store(SharedArrays(times, seen.items, seen.ids_from(), pool), log.folder / "common")
        log.folder.save(vocabulary)
        reach = int(times[0]) - longest_lag(requests)
        log.keep_checkpoint(executor, "activity", contract.state, reach)
        log.keep_checkpoint(executor, "exposures", contract.state, reach - BEHIND[1])

    earliest = int(times[0] - max(requests.stale_hours) * HOUR)
    snapshot_times = {
        int(times[len(times) * step // features.snapshots]) for step in range(features.snapshots)
    }
    cuts = sorted(
        {MIN_TIME, earliest, *sorted(snapshot_times)[1:], windows.validation_from, windows.gate_from}
    )
    since = origin.parent_until if origin.parent_until and len(times) >= LARGE_LOG else MIN_TIME
    first = bisect_right(cuts, since) - 1
    # A warm start reads only the last few. A trainer builds any other itself, if it has the whole log.
    ready = [*cuts[first if len(log.shards) == 1 else 0 :], log.extent.end]
    with progress.task("Similarity snapshots", len(ready)) as advance:
        for _ in log.keep_snapshots(executor, ready, features.similarity):
            advance(1)
    return DatasetInfo(
        origin=origin,
        contract=contract,
        requests=requests,
        min_count=features.min_count,
        training_requests=len(times),
        cuts=cuts,
        oldest_cut=max(cuts[first], earliest),
    )


@dataclass(frozen=True)
class _Appearances:
    """Counts of each item's events and exposures before a time, with the times of its first few."""

    items: Array  # counts
    behaviors: Array
    min_count: int
    firsts: Array  # [items] how many of the earliest times are kept, up to `min_count`
    times: Array  # those times, grouped by item

    @classmethod
    def of(cls, log: SortedLog, cut: int, min_count: int, partition: int) -> _Appearances:
        activity = log.arrived_before("activity", partition, cut)
        exposures = log.arrived_before("exposures", partition, cut)
        shown, size = exposures.kind != CLICKED, len(log.site.items)
        item, time = (
            np.append(activity.item, exposures.item[shown]),
            np.append(activity.time, exposures.time[shown]),
        )
        behaviors = np.bincount(activity.kind, minlength=log.site.behaviors.num_rows)
        return cls(
            np.bincount(item, minlength=size), behaviors, min_count, *_earliest(item, time, size, min_count)
        )

    def add(self, other: _Appearances) -> _Appearances:
        every = np.arange(len(self.items), dtype=np.int32)
        item = np.append(np.repeat(every, self.firsts), np.repeat(every, other.firsts))
        earliest = _earliest(item, np.append(self.times, other.times), len(every), self.min_count)
        return _Appearances(
            self.items + other.items, self.behaviors + other.behaviors, self.min_count, *earliest
        )

    def ids_from(self) -> Array:
        """Returns when each item reached `min_count` appearances, or MAX_TIME if it has not."""
        moments, reached = np.full(len(self.items), MAX_TIME), self.firsts == self.min_count
        moments[reached] = self.times[np.cumsum(self.firsts)[reached] - 1]
        return moments


def _earliest(item: Array, time: Array, items: int, most: int) -> tuple[Array, Array]:
    """Returns how many times are kept for each item, and its `most` earliest times."""
    in_time = np.argsort(time, kind="stable")
    by_item, offsets = grouped(item[in_time], items)
    counts = np.minimum(np.diff(offsets), most)
    return counts, time[in_time[by_item[spans(offsets[:-1], counts)]]]


def _store_part(log: SortedLog, whole: Split, features: FeaturesConfig, shard: int) -> ShardStats:
    """Stores a shard's windows, and returns the statistics of its profiles and context."""
    windows, own, cut = whole.windows(shard), log.shard(shard), whole.validation_from
    history, lag = max(features.history, features.long_history), longest_lag(whole.config)
    exposures = exposure_reach(whole.training_from[0], lag, features.user_exposures)
    RankPartition.store(log, shard, windows, history, lag, exposures)
    users = np.flatnonzero(np.bincount(windows.training.user)).astype(np.int32)
    shown = own.impressions.take(np.flatnonzero(own.impressions.time < cut))
    profiles = own.users.rows(users, np.full(len(users), cut))
    viewers = np.repeat(shown.user, shown.sizes)
    return field_stats(own.users.values, profiles, users), field_stats(
        shown.context, shown.context_row, viewers
    )


def _add_both(ours: ShardStats, theirs: ShardStats) -> ShardStats:
    return add_field_stats(ours[0], theirs[0]), add_field_stats(ours[1], theirs[1])


def _sample_events(executor: Executor, log: SortedLog, stride: int) -> Stream:
    """Returns every `stride`-th event, to draw popular negatives from."""

    def sample(partition: int) -> list[Array]:
        return [column[::stride].copy() for column in vars(log.stream("activity", partition)).values()]

    return Stream(*map(np.concatenate, zip(*executor.map(sample, log.time_partitions), strict=True)))


def _items_are_short_lived(log: SortedLog, times: Array) -> bool:
    """Returns whether most events beside the newest training requests are on items under a day old.

    On such a site an id's embedding learns how new the item was, which is wrong by the time that it serves.
    In a short log every item looks new, so there the limit is a tenth of the log's span.
    """
    start, stop, first_seen = int(times[len(times) * 9 // 10]), int(times[-1]) + 1, log.site.first_seen
    limit = min(DAY, (stop - int(first_seen.min())) // 10)
    parts = log.counted_events(start, stop)
    return (
        sum(
            int(np.sum(np.where(time - first_seen[item] < limit, weight, -weight)))
            for item, time, _, weight, _ in parts
        )
        > 0
    )


def _fit(
    log: SortedLog,
    windows: Split,
    times: Array,
    seen: _Appearances,
    stats: ShardStats,
    features: FeaturesConfig,
    unread: Mapping[Table, Collection[str]],
    parent: Path | None,
) -> tuple[Contract, Vocabulary]:
    site, most = log.site, features.max_vocabulary
    behaviors = frequent(site.behaviors["name"], seen.behaviors, 1, most)
    item_ids = frequent(site.items.ids["id"], seen.items * ~site.anonymous, features.min_count, most)
    if features.item_ids is False or (features.item_ids == "auto" and _items_are_short_lived(log, times)):
        item_ids = []
    vocabulary = Vocabulary(values={ITEM_ID: item_ids, BEHAVIOR: behaviors})
    spec = StateSpec(
        half_lives_hours=features.half_lives_hours,
        counted_behaviors=tuple(sorted(behaviors[:COUNTED_BEHAVIORS])) if len(behaviors) > 1 else (),
        exposures=log.extent.has_exposures,
        similarity=features.similarity,
        bounded=True,
        exposure_half_lives_hours=features.exposure_half_lives_hours,
    )
    marks = log.counter_history("activity", spec).watermarks(
        lagged(times, windows.config, np.random.default_rng(0))
    )
    lags = (times - marks)[marks > MIN_TIME]
    items = np.flatnonzero(seen.items).astype(np.int32)
    versions = site.items.rows(items, np.full(len(items), windows.validation_from))

    def wanted(table: Table, counted: dict[str, FieldStats]) -> dict[str, FieldStats]:
        return {name: each for name, each in counted.items() if name not in unread.get(table, ())}

    fields: dict[Owner, dict[str, FieldStats]] = {
        "item": wanted("items", field_stats(site.items.values, versions)),
        "user": wanted("users", stats[0]),
        "context": wanted("impressions", stats[1]),
    }
    fitter = ContentFitter(log, features, vocabulary, versions, int(times[0]), parent)
    content, sentence_model = fitter.fit(fields)

    predicted = {objective.name for objective in log.extent.objectives}.intersection(behaviors)
    responses = (
        sorted({*behaviors[:RESPONSES], *predicted}) if spec.exposures and features.user_exposures else []
    )
    contract = Contract(
        state=spec,
        history=features.history,
        dwell_cuts=tuple(sorted(features.dwell_cuts)),
        max_lag=int(np.quantile(lags, 0.99)) if len(lags) else 0,
        items=len(item_ids) + RESERVED,
        behaviors=len(behaviors) + RESERVED,
        item_fields=vocabulary.learn("item", fields["item"], most),
        # A value that few users share, such as an address, could identify one of them.
        user_fields=vocabulary.learn("user", fields["user"], most, features.min_users),
        context_fields=vocabulary.learn("context", fields["context"], most, features.min_users),
        content=content,
        sentence_model=sentence_model,
        signals=tuple(declared()),
        long_history=features.long_history,
        user_exposures=features.user_exposures * spec.exposures,
        responses=dict(zip(responses, vocabulary.codes(BEHAVIOR, responses).tolist(), strict=True)),
    )
    return contract, vocabulary
