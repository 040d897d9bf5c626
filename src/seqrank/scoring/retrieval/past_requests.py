"""Replays retrieval for requests of the log, with what was known strictly before each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pyarrow as pa

from seqrank.core.clock import MIN_TIME
from seqrank.features.counters.late_rows import first_to_see
from seqrank.features.counters.recent_events import RecentEvents
from seqrank.features.data.arrays import Array, spans
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs, Replay
from seqrank.features.offline.splits import Window
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.retrieval.cold_start import COLD_ITEMS, describe
from seqrank.scoring.retrieval.sources import ColdItems, ItemIndex, Sources
from seqrank.scoring.retrieval.trends import Trends

DRAWN = 300  # candidates for a past request: the default of `serving.recommend_candidates`


@dataclass(frozen=True)
class Cases:
    """Moments at which a user chose an item: a target event, or a click on an impression."""

    user: Array
    time: Array
    item: Array
    is_repeat: Array  # whether the user had touched the item before

    @classmethod
    def of(cls, dataset: Dataset, window: Window) -> Cases:
        timeline = dataset.timeline
        if dataset.sampled:
            user, time, item = window.user, window.time, timeline.events.item[window.index]
        else:
            shown = timeline.impressions.take(window.index)
            request = np.repeat(np.arange(len(shown)), shown.sizes)[shown.label > 0]
            user, time, item = shown.user[request], shown.time[request], shown.item[shown.label > 0]
        firsts, users = timeline.first_interactions, np.unique(user).astype(np.int64)
        rows = spans(firsts.offsets[users], lengths := firsts.offsets[users + 1] - firsts.offsets[users])
        pairs = users.repeat(lengths) << 32 | firsts.item[rows]
        order, asked = np.argsort(pairs), user.astype(np.int64) << 32 | item
        at = np.searchsorted(pairs[order], asked)
        touched = np.append(pairs[order], -1)[at] == asked
        return cls(user, time, item, touched & (np.append(firsts.time[rows[order]], 0)[at] < time))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, which: Array | slice) -> Cases:
        return Cases(*(column[which] for column in vars(self).values()))

    def evenly(self, most: int) -> Cases:
        """Keeps at most this many, evenly spaced."""
        return self[np.linspace(0, len(self) - 1, min(most, len(self))).astype(np.int64)]

    def with_candidates(self, candidates: list[Array]) -> Requests:
        """Returns a request without context for each case. The chosen item, if it is there, has label 1."""
        sizes, item = np.array(list(map(len, candidates))), np.concatenate(candidates).astype(np.int32)
        requests = Requests.unlabelled(self.user, self.time, sizes, item, pa.table({}))
        return replace(requests, label=(item == self.item.repeat(sizes)).astype(np.int8))


def past_sources(
    dataset: Dataset, replay: Replay, cases: Cases, cutoffs: FeatureCutoffs
) -> Iterator[tuple[Sources, Array]]:
    """Yields each case's sources, and a mask of the items that had an event by then.

    `cutoffs.events` must be sorted.
    """
    timeline, contract = replay.timeline, replay.contract
    first_seen, events = timeline.first_seen, timeline.events
    named = ~timeline.anonymous

    @cache
    def index(cut: int) -> tuple[ItemIndex, ColdItems]:
        snapshot = replay.snapshot_index.snapshot(cut)
        items = np.arange(len(snapshot.vectors), len(first_seen))[:COLD_ITEMS]
        return ItemIndex(snapshot), describe(
            contract, replay.item_encoder, snapshot, items, first_seen[items]
        )

    starts, lengths = events.histories(cases.user, cutoffs.events, contract.history)
    seeds = np.split(events.item[events.rows(starts, lengths, cutoffs.events)], np.cumsum(lengths)[:-1])
    cuts = replay.snapshot_index.at(cutoffs.similarity).tolist()
    windows = _past_trends(dataset, replay, cutoffs.events)
    for own, cut, before, trends in zip(seeds, cuts, cutoffs.events, windows, strict=False):
        yield Sources(*index(cut), trends, own), (first_seen < before) & named


def past_features(
    replay: Replay,
    bundle: Bundle,
    cases: Cases,
    cutoffs: FeatureCutoffs,
    candidates: list[Array],
    evidence: list[Array],
) -> Iterator[Array]:
    """Yields the re-ranker's features of the cases' candidates, in order, a batch at a time."""
    requests, every, done = cases.with_candidates(candidates), np.concatenate(evidence), 0
    asked = np.flatnonzero(requests.sizes)
    for batch in replay.batches(requests.take(asked), cutoffs.take(asked)):
        own = every[done : (done := done + len(batch.inputs.signals))]
        yield bundle.reranker_features(batch.inputs, bundle.outputs(batch), own)


def touched_before(replay: Replay, user: int, time: int) -> Array:
    """Returns every item that the user had touched."""
    firsts = replay.timeline.first_interactions
    rows = slice(firsts.offsets[user], firsts.offsets[user + 1])
    return firsts.item[rows][firsts.time[rows] < time]


def _past_trends(dataset: Dataset, replay: Replay, cuts: Array) -> Iterator[Trends]:
    """Yields the trends just before each sorted cut-off time, from the events that the counters held."""
    if not len(cuts):
        return
    visible, edges = np.maximum.accumulate(replay.watermarks(cuts)) + 1, dataset.log.extent.edges
    # As a service does, it starts one time partition back.
    start = [MIN_TIME, MIN_TIME, *edges][np.searchsorted(edges, visible[0], side="right")]
    changes = np.hstack(list(dataset.log.counted_events(start, int(visible[-1]))))
    due = first_to_see(visible, cuts, changes[1], changes[2])
    order = np.argsort(due, kind="stable")
    recent = RecentEvents()
    trends = Trends(recent.window)
    for rows in np.split(order, np.searchsorted(due[order], np.arange(len(cuts)), "right"))[:-1]:
        item, time, _, weight, user = changes[:, rows]
        recent.apply(time, user, item, weight)
        yield (trends := trends if trends.window is recent.window else Trends(recent.window))
