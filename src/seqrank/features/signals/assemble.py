"""A model's inputs. Training, `score` and `/rank` all get them from `assemble`."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from seqrank.core.clock import DAY, HOUR, MIN_TIME, MINUTE, SECOND
from seqrank.core.config.models import SignalGroup
from seqrank.features.contract import RESERVED, UNKNOWN, Contract
from seqrank.features.counters.decayed import CounterValues
from seqrank.features.data.arrays import Array, offsets_of
from seqrank.features.encoding.vocabulary import Encoded
from seqrank.features.signals import history_profile, pairwise, sessions
from seqrank.features.signals.popularity import activity_signals, exposure_signals, signal_count
from seqrank.features.similarity.snapshot import ITEM_STATS, Similarity

MAX_STALENESS = 3650 * DAY  # of the empty snapshot that comes before all others
GAP_BUCKETS = 40  # of a doubling each, from one second up
BEHAVIOR, DWELL, GAP, POSITION = range(4)  # the columns of `Inputs.actions`


class Histories(NamedTuple):
    """N events of R requests, end to end, oldest first."""

    lengths: Array  # [R]
    item: Array  # [N]
    time: Array
    behavior: Array  # the model's codes
    dwell: Array
    encoded: Encoded  # of the items, as they were at the time


class CandidateFeatures(NamedTuple):
    """M candidates of R requests."""

    sizes: Array  # [R]
    item: Array  # [M]
    encoded: Encoded
    context: Encoded
    activity: CounterValues
    exposures: CounterValues | None


class Inputs(NamedTuple):
    """R requests, N events, M candidates, and P pairs of an event and a candidate of the same request."""

    event_codes: Array  # [N, 1 + slots]
    event_numbers: Array
    actions: Array  # [N, 4]
    candidate_codes: Array  # [M, 1 + slots]
    candidate_numbers: Array
    context_codes: Array  # [M, slots]
    context_numbers: Array
    seen_as: Array  # [M] the behaviour of the user's last event on the candidate
    signals: Array  # [M, F] counters, similarities and affinities
    relations: Array  # [P, K], by request, then event, then candidate
    profile_codes: Array  # [R, slots]
    profile_numbers: Array


class Batch:
    """Inputs, and where each request's rows are."""

    def __init__(self, inputs: Inputs, lengths: Array, sizes: Array) -> None:
        self.inputs, self.lengths, self.sizes = inputs, lengths, sizes

    @cached_property
    def _offsets(self) -> list[list[int]]:
        return [offsets_of(each).tolist() for each in (self.lengths, self.sizes, self.lengths * self.sizes)]

    def __len__(self) -> int:
        return len(self.lengths)

    def part(self, start: int, stop: int) -> Inputs:
        """A view of some consecutive requests."""
        events, candidates, pairs = (slice(offsets[start], offsets[stop]) for offsets in self._offsets)
        rows = (events,) * 3 + (candidates,) * 6 + (pairs,) + (slice(start, stop),) * 2
        return Inputs(*(array[each] for array, each in zip(self.inputs, rows, strict=True)))


def assemble(
    contract: Contract,
    time: Array,
    histories: Histories,
    candidates: CandidateFeatures,
    profiles: Encoded,
    snapshots: Sequence[tuple[Similarity, Array]] | None,
) -> Batch:
    """`snapshots` pairs each similarity snapshot with the requests that read it.

    None is for a model that reads no signals: of the counters, only the watermark is then used.
    """
    lengths, sizes = histories.lengths, candidates.sizes
    event_offsets = offsets_of(lengths)
    # Time stands still at the largest lag trained on, so that a log from last year ranks sensibly today.
    watermark = candidates.activity.watermark
    lag = np.minimum(np.maximum(time - watermark, 0), contract.max_lag)
    now = np.where(watermark > MIN_TIME, watermark + lag, time)
    # A user who is ahead of the site's clock has a present of their own.
    newest = np.where(lengths > 0, np.append(histories.time, 0)[event_offsets[1:] - 1], MIN_TIME)
    own_now = np.maximum(now, np.minimum(time, newest + contract.max_lag))
    gap = np.maximum(own_now.repeat(lengths) - histories.time, 0)

    actions = np.empty((len(gap), 4), np.int64)
    actions[:, BEHAVIOR] = histories.behavior
    ended = histories.dwell * np.float64(SECOND) < time.repeat(lengths) - histories.time
    actions[:, DWELL] = dwell_codes(contract, histories.dwell, ended)
    actions[:, GAP] = np.minimum(np.log2(gap / SECOND + 1), GAP_BUCKETS - 1)
    actions[:, POSITION] = event_offsets[1:].repeat(lengths) - 1 - np.arange(len(gap))

    if snapshots is None:
        rows, nothing = len(candidates.item), np.zeros((int(lengths @ sizes), 0), np.float32)
        plain = (np.zeros(rows, np.int64), np.zeros((rows, 0), np.float32), nothing)
        encoded = (*histories.encoded, actions, *candidates.encoded, *candidates.context)
        return Batch(Inputs(*encoded, *plain, *profiles), lengths, sizes)

    slots = np.array([*accumulate((field.slots for field in contract.item_fields if field.slots), initial=1)])
    relations = pairwise.FIXED_RELATIONS + len(slots) - 1
    pair_offsets, rows = offsets_of(lengths * sizes), len(candidates.item)
    pairs = np.zeros((pair_offsets[-1], relations), np.float32)
    seen_as, shared = np.zeros(rows, np.int64), np.zeros((rows, 2), np.float32)
    item_stats = np.zeros(
        (rows, ITEM_STATS + histories.encoded.numbers.shape[1] // 2, history_profile.VIEWS), np.float32
    )
    past, asked = (event_offsets, histories.item), (offsets_of(sizes), candidates.item)
    staleness = np.zeros(len(lengths))
    for snapshot, chosen in snapshots:
        staleness[chosen] = np.minimum(np.maximum(now[chosen] - snapshot.cut, 0), MAX_STALENESS)
        covisited, next_items = (
            (each.offsets, each.item, each.weight) for each in (snapshot.covisited, snapshot.next_items)
        )
        pairwise.relate(
            chosen,
            (*past, histories.encoded.codes, histories.behavior),
            (*asked, candidates.encoded.codes),
            (*covisited, *next_items, snapshot.vectors, snapshot.coarse),
            slots,
            (pair_offsets, pairs, seen_as),
        )
        history_profile.shared_neighbours(chosen, past, asked, covisited, shared)
        history_profile.compare(
            chosen,
            (*past, histories.encoded.numbers),
            (*asked, candidates.encoded.numbers),
            snapshot.item_stats,
            item_stats,
        )

    summaries = np.zeros((pairwise.SUMMARIES, rows * relations), np.float32)
    pairwise.summarise(event_offsets, gap, asked[0], pairs.ravel(), summaries)
    ages = candidates.activity.ages[:, 0]
    ages = np.where(ages < 0, 0, ages + (lag + own_now - now).repeat(sizes))
    chances = sessions.chances(event_offsets, gap, asked[0], ages)

    idle = np.where(lengths > 0, np.append(gap, 0)[event_offsets[1:] - 1], 0)
    of_request = np.log1p(np.column_stack([lag / MINUTE, idle / MINUTE, lengths, staleness / HOUR]))
    signals = [
        of_request.repeat(sizes, axis=0),
        *activity_signals(contract.state, candidates.activity, sizes),
        *(exposure_signals(candidates.exposures, now, sizes) if candidates.exposures else ()),
        shared,
        item_stats.reshape(rows, item_stats.shape[1] * history_profile.VIEWS),
        np.log1p(chances),
        *summaries.reshape(pairwise.SUMMARIES, rows, relations),
    ]
    inputs = Inputs(
        *histories.encoded,
        actions,
        *candidates.encoded,
        *candidates.context,
        seen_as,
        np.concatenate(signals, axis=1, dtype=np.float32),
        pairs,
        *profiles,
    )
    return Batch(inputs, lengths, sizes)


def padded(inputs: Inputs, events: int, candidates: int | None = None) -> Inputs:
    """With padding after the events. `candidates` is how many each request has, if there are several."""
    pairs = events * (candidates or len(inputs.signals))
    rows = {"event_codes": events, "event_numbers": events, "actions": events, "relations": pairs}
    arrays = inputs._asdict()
    for name, count in rows.items() if events else ():
        arrays[name] = np.concatenate(
            [arrays[name], np.zeros((count, arrays[name].shape[1]), arrays[name].dtype)]
        )
    return Inputs(**arrays)


def relation_groups(contract: Contract) -> list[SignalGroup]:
    """The group of each column of `Inputs.relations`."""
    similarities: list[SignalGroup] = ["similarity"] * (pairwise.FIXED_RELATIONS - 1)
    attributes: list[SignalGroup] = ["affinity" for field in contract.item_fields if field.slots]
    return ["affinity", *similarities, *attributes]


def signal_groups(contract: Contract) -> list[SignalGroup]:
    """The group of each column of `Inputs.signals`."""
    counters: list[SignalGroup] = ["counters"] * signal_count(contract.state)
    chances: list[SignalGroup] = ["affinity"] * sessions.CHANCES
    tastes: list[SignalGroup] = ["similarity"] * (2 + ITEM_STATS * history_profile.VIEWS)
    numbers: list[SignalGroup] = ["affinity" for field in contract.item_fields if not field.slots]
    return [
        "counters",
        "affinity",
        "affinity",
        "similarity",
        *counters,
        *tastes,
        *numbers * history_profile.VIEWS,
        *chances,
        *relation_groups(contract) * pairwise.SUMMARIES,
    ]


def dwell_codes(contract: Contract, dwell: Array, ended: Array) -> Array:
    return np.where(ended, np.searchsorted(contract.dwell_cuts, dwell) + RESERVED, UNKNOWN)
