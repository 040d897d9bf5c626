"""Builds a model's input arrays. Training, `score` and `/rank` all get them from `assemble`."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from seqrank.core.clock import SECOND
from seqrank.features.contract import RESERVED, UNKNOWN, Contract
from seqrank.features.data.arrays import Array, offsets_of
from seqrank.features.encoding.content_encoder import RequestContent, with_content
from seqrank.features.signals.pairwise import relations
from seqrank.features.signals.raw_features import CandidateFeatures, RawFeatures, UserRows
from seqrank.features.signals.registry import signal_columns
from seqrank.features.similarity.snapshot import Similarity

GAP_BUCKETS = 40  # each twice as wide as the last, from one second up
BEHAVIOR, DWELL, GAP, POSITION = range(4)  # the columns of `Inputs.actions`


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
    signals: Array  # [M, F] the contract's signals, side by side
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
    users: UserRows,
    candidates: CandidateFeatures,
    snapshots: Sequence[tuple[Similarity, Array]] | None,
    content: RequestContent,
) -> Batch:
    """Returns the inputs of some requests, with the signals that the contract names.

    `snapshots` pairs each similarity snapshot with the indices of the requests that read it. None is for a
    model that reads no signals: of the counters, only the watermark is then used.
    """
    raw = RawFeatures(contract, time, users, candidates, snapshots or (), content)
    lengths, sizes, rows = raw.histories.lengths, candidates.sizes, len(candidates.item)
    if snapshots is None:
        signals, seen_as = np.zeros((rows, 0), np.float32), np.zeros(rows, np.int64)
        pairs = np.zeros((int(lengths @ sizes), 0), np.float32)
    else:
        signals, (pairs, seen_as) = _signals(raw), relations(raw)
    plain = (raw.histories.encoded, candidates.encoded, candidates.context, users.profiles)
    events, items, context, profiles = map(with_content, plain, content, strict=True)
    inputs = Inputs(*events, _actions(raw, time), *items, *context, seen_as, signals, pairs, *profiles)
    return Batch(inputs, lengths, sizes)


def _actions(raw: RawFeatures, time: Array) -> Array:
    histories, lengths, gap = raw.histories, raw.histories.lengths, raw.gap
    actions = np.empty((len(gap), 4), np.int64)
    actions[:, BEHAVIOR] = histories.behavior
    ended = histories.dwell * np.float64(SECOND) < time.repeat(lengths) - histories.time
    actions[:, DWELL] = dwell_codes(raw.contract, histories.dwell, ended)
    actions[:, GAP] = np.minimum(np.log2(gap / SECOND + 1), GAP_BUCKETS - 1)
    actions[:, POSITION] = raw.event_offsets[1:].repeat(lengths) - 1 - np.arange(len(gap))
    return actions


def _signals(raw: RawFeatures) -> Array:
    rows = len(raw.candidates.item)
    blocks = [each.kernel(raw).reshape(rows, at.stop - at.start) for each, at in signal_columns(raw.contract)]
    return np.concatenate(blocks, axis=1, dtype=np.float32)


def padded(inputs: Inputs, events: int, candidates: int | None = None) -> Inputs:
    """Appends `events` rows of padding. With several requests, `candidates` is how many each one has."""
    pairs = events * (candidates or len(inputs.signals))
    rows = {"event_codes": events, "event_numbers": events, "actions": events, "relations": pairs}
    arrays = inputs._asdict()
    for name, count in rows.items() if events else ():
        arrays[name] = np.concatenate(
            [arrays[name], np.zeros((count, arrays[name].shape[1]), arrays[name].dtype)]
        )
    return Inputs(**arrays)


def dwell_codes(contract: Contract, dwell: Array, ended: Array) -> Array:
    """The bucket of each dwell time. One that had not ended by the request is not known yet."""
    return np.where(ended, np.searchsorted(contract.dwell_cuts, dwell) + RESERVED, UNKNOWN)
