"""Builds point-in-time model inputs for past requests, by replaying the log."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqrank.core.clock import MAX_TIME
from seqrank.features.contract import UNKNOWN, Contract
from seqrank.features.counters.decayed import ANY, CounterValues, activity_channels
from seqrank.features.data.arrays import Array, spans
from seqrank.features.data.tables import Requests, Timeline
from seqrank.features.encoding.content_encoder import RequestContent
from seqrank.features.encoding.context_encoder import ContextEncoder
from seqrank.features.encoding.item_encoder import ItemEncoder
from seqrank.features.encoding.vocabulary import BEHAVIOR, Vocabulary
from seqrank.features.offline.past_audiences import audience_sums
from seqrank.features.offline.sorted_log import SortedLog
from seqrank.features.signals.assemble import Batch, assemble
from seqrank.features.signals.raw_features import Audiences, CandidateFeatures, Exposures, Histories, UserRows
from seqrank.features.similarity.snapshot import Similarity

PAIRS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class SnapshotIndex:
    """Finds the newest similarity snapshot for a time. The first cut-off must not be after any request."""

    cuts: Array
    snapshot: Callable[[int], Similarity]

    def at(self, times: Array) -> Array:
        return self.cuts[np.searchsorted(self.cuts, times, side="right") - 1]


class FeatureCutoffs(NamedTuple):
    """For each request, the time before which each kind of feature may see data."""

    events: Array
    exposures: Array
    similarity: Array

    @classmethod
    def at(cls, times: Array) -> FeatureCutoffs:
        return cls(times, times, times)

    def take(self, requests: Array) -> FeatureCutoffs:
        return FeatureCutoffs(*(each[requests] for each in self))

    @classmethod
    def for_evaluation(cls, requests: Requests) -> FeatureCutoffs:
        """Live features, except that a user with one item in each request has those of their first request.

        Such a user's AUC compares rows of different times. With live features, a click would raise the scores
        of their later rows and never its own, so AUC would punish a model for heeding it.
        """
        users = int(requests.user.max(initial=0)) + 1
        first = np.full(users, MAX_TIME)
        np.minimum.at(first, requests.user, requests.time)
        has_slate = np.bincount(requests.user, requests.sizes > 1, users) > 0
        return cls.at(np.where(has_slate[requests.user], requests.time, first[requests.user]))


class Replay:
    def __init__(
        self,
        log: SortedLog,
        timeline: Timeline,
        contract: Contract,
        vocabulary: Vocabulary,
        snapshot_index: SnapshotIndex,
    ) -> None:
        """`timeline` has the users whose requests will be replayed."""
        self.timeline, self.contract, self.vocabulary, self.snapshot_index = (
            timeline,
            contract,
            vocabulary,
            snapshot_index,
        )
        self._log, self.item_encoder = log, ItemEncoder(contract, vocabulary, timeline.items)
        self._behaviors = vocabulary.codes(BEHAVIOR, timeline.behaviors["name"].to_pylist())
        self._contexts = ContextEncoder(contract, vocabulary).encode_log(timeline.exposures)
        self._activity = log.counter_history("activity", contract.state)
        self._exposures = (
            log.counter_history("exposures", contract.state) if contract.state.exposures else None
        )

    def watermarks(self, cuts: Array) -> Array:
        """Returns the time of the newest event that the counters held before each cut-off time."""
        return self._activity.watermarks(cuts)

    def popularity(self, requests: Requests, cutoffs: FeatureCutoffs) -> dict[float, Array]:
        """Returns each candidate's count of events, for each half-life in hours and for `FOREVER`."""
        counts = self._activity.read(cutoffs.events, requests.offsets, requests.item).counts
        channels = enumerate(activity_channels(self.contract.state))
        return {hours: counts[:, channel].copy() for channel, (kind, hours) in channels if kind == ANY}

    def batches(
        self,
        requests: Requests,
        cutoffs: FeatureCutoffs | None = None,
        ids_from: Array | None = None,
        unit: int = 1,
        signals: bool = True,
    ) -> Iterator[Batch]:
        """Yields the requests in order, in batches of bounded size that are multiples of `unit`.

        `ids_from` is when each item became frequent enough for its own embedding. An id is hidden if that was
        after the request's snapshot, since having an embedding would leak that the item will be popular.
        Without `signals`, no counter or snapshot is read.
        """
        cutoffs = cutoffs or FeatureCutoffs.at(requests.time)
        candidate_items = (requests.offsets, requests.item)
        if signals:
            activity = self._activity.read(cutoffs.events, *candidate_items)
            exposures = self._exposures.read(cutoffs.exposures, *candidate_items) if self._exposures else None
        else:
            activity, exposures = CounterValues.blank(len(requests), len(requests.item), 0), None
            activity.watermark[:] = self._activity.watermarks(cutoffs.events)

        contract, timeline = self.contract, self.timeline
        audiences = (
            self._audiences(requests, cutoffs, activity) if signals and contract.reads_audiences else None
        )
        events_read, exposures_read = (
            (contract.events_read, contract.user_exposures) if signals else (contract.history, 0)
        )
        starts, lengths = timeline.events.histories(requests.user, cutoffs.events, events_read)
        first_shown, shown = timeline.exposures.histories(requests.user, cutoffs.exposures, exposures_read)
        work = np.cumsum((np.minimum(lengths, contract.history) + 8) * requests.sizes + lengths + shown)
        start = 0
        while start < len(requests):
            fitting = int(np.searchsorted(work, work[start] + PAIRS_AT_ONCE)) - start
            part = slice(start, min(start + max(fitting // unit, 1) * unit, len(requests)))
            rows = slice(requests.offsets[part.start], requests.offsets[part.stop])
            sizes, before = np.diff(requests.offsets[part.start : part.stop + 1]), cutoffs.events[part]
            histories = self._histories(starts[part], lengths[part], before)
            candidates = CandidateFeatures(
                sizes,
                requests.item[rows],
                self.item_encoder.lookup(requests.item[rows], np.repeat(before, sizes)),
                self.vocabulary.encode_table(
                    "context", self.contract.context_fields, requests.context, requests.context_row[rows]
                ),
                _slice_values(activity, part, rows),
                exposures and _slice_values(exposures, part, rows),
                audiences and Audiences(audiences.sums[rows], audiences.own[part]),
            )
            cuts = self.snapshot_index.at(cutoffs.similarity[part])
            if ids_from is not None:
                for side, counts in ((histories, lengths[part]), (candidates, sizes)):
                    side.encoded.codes[ids_from[side.item] >= np.repeat(cuts, counts), 0] = UNKNOWN
            users = self.timeline.users
            versions = users.rows(requests.user[part], before)
            profiles = self.vocabulary.encode_table("user", contract.user_fields, users.values, versions)
            attended, items = histories.last(contract.history), self.item_encoder
            content = RequestContent(
                items.content(attended.item, attended.time + 1),
                items.content(candidates.item, np.repeat(before, sizes)),
                items.content_encoder.encode_table("context", requests.context, requests.context_row[rows]),
                items.content_encoder.encode_table("user", users.values, versions),
            )
            reading = (
                (self.snapshot_index.snapshot(int(cut)), np.flatnonzero(cuts == cut))
                for cut in np.unique(cuts)
            )
            snapshots = list(reading) if signals else None
            known = UserRows(
                histories,
                self._user_exposures(first_shown[part], shown[part], cutoffs.exposures[part]),
                profiles,
            )
            yield assemble(contract, requests.time[part], known, candidates, snapshots, content)
            start = part.stop

    def _audiences(self, requests: Requests, cutoffs: FeatureCutoffs, activity: CounterValues) -> Audiences:
        """Reads the events that the counters hold, from each request's snapshot on."""
        cuts, keys = self.snapshot_index.at(cutoffs.similarity), self.timeline.user_keys.key
        width = self.contract.state.similarity.rank // 4 + 2
        sums, own = (np.zeros((rows, width), np.float32) for rows in (len(requests.item), len(requests)))
        for cut in np.unique(cuts).tolist():
            if len((tastes := self.snapshot_index.snapshot(cut).tastes).key):
                chosen = np.flatnonzero(cuts == cut)
                visible, known = activity.watermark[chosen] + 1, chosen[requests.user[chosen] < len(keys)]
                events = self._log.counted_events(cut, int(visible.max()))
                sums[spans(requests.offsets[chosen], requests.sizes[chosen])] = audience_sums(
                    requests.take(chosen), cutoffs.events[chosen], visible, tastes, events
                )
                own[known] = tastes.of_users(keys[requests.user[known]])
        return Audiences(sums, own)

    def _histories(self, starts: Array, lengths: Array, before: Array) -> Histories:
        events, rows = self.timeline.events, self.timeline.events.rows(starts, lengths, before)
        item, time = events.item[rows], events.time[rows]
        behavior = self._behaviors[events.behavior[rows]]
        return Histories(
            lengths, item, time, behavior, events.dwell[rows], self.item_encoder.lookup(item, time + 1)
        )

    def _user_exposures(self, starts: Array, lengths: Array, before: Array) -> Exposures:
        shown, rows = self.timeline.exposures, self.timeline.exposures.rows(starts, lengths, before)
        item, time = shown.item[rows], shown.time[rows]
        context = self._contexts.take(rows)
        return Exposures(lengths, item, time, self.item_encoder.lookup(item, time + 1), context)


def _slice_values(values: CounterValues, requests: slice, rows: slice) -> CounterValues:
    counts, ages, totals, watermark = values
    return CounterValues(counts[rows], ages[rows], totals[requests], watermark[requests])
