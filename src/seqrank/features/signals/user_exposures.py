"""Signals from what the user was shown: how often they saw such items, and how often they responded.

A response is an event on the item soon after it was shown. Labels are not read, since live impressions
have none.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numba import njit

from seqrank.core.clock import DAY, HOUR, MINUTE
from seqrank.features.contract import Contract
from seqrank.features.counters.decayed import MAX_EXPOSURE_LAG
from seqrank.features.data.arrays import Array
from seqrank.features.signals.aggregation import (
    NO_KEY,
    keys_of,
    matching_sums,
    mean_cosines,
    slot_of,
    table_size,
)
from seqrank.features.signals.raw_features import RawFeatures, shared
from seqrank.features.signals.registry import signal

RESPONSE_WINDOW = 30 * MINUTE
SKIP_HALF_LIVES = np.array([10 * MINUTE, 2 * HOUR, DAY], np.float32)
SMOOTHING = 2  # exposures without a response that are added to every rate


def _if_kept(width: Callable[[Contract], int]) -> Callable[[Contract], int]:
    return lambda contract: width(contract) if contract.user_exposures else 0


def _rate_columns(contract: Contract) -> int:
    return 1 + 2 * len(contract.responses)


@signal("user_exposures", "affinity", _if_kept(lambda contract: 2 + len(contract.responses)))
def overall(raw: RawFeatures) -> Array:
    """The time since the user was last shown anything, how much they were shown, and their response rates."""
    totals, shown = _totals(raw), raw.exposures
    idle = np.where(
        shown.lengths > 0, np.append(_gaps(raw), 0)[raw.exposure_offsets[1:] - 1], MAX_EXPOSURE_LAG
    )
    idle = np.log1p(np.minimum(idle, MAX_EXPOSURE_LAG) / MINUTE)
    rates = totals[:, 1:] / (totals[:, :1] + SMOOTHING)
    return raw.per_candidate(np.column_stack([idle, np.log1p(totals[:, 0]), rates]))


@signal("shown_this_item", "affinity", _if_kept(lambda _: 2 + len(SKIP_HALF_LIVES)))
def this_item(raw: RawFeatures) -> Array:
    """How often the user was shown the candidate, how often they passed it over, and how lately."""
    skipped = _skipped(raw)[:, None]
    lately = skipped * np.exp2(-np.minimum(_gaps(raw).astype(np.float32)[:, None] / SKIP_HALF_LIVES, 60))
    values = np.hstack([np.ones_like(skipped), skipped, lately])
    keys, wanted = (each.item.astype(np.int64)[:, None] for each in (raw.exposures, raw.candidates))
    return np.log1p(matching_sums(raw.exposure_offsets, keys, values, raw.offsets, wanted))


@signal(
    "response_by_attribute",
    "affinity",
    _if_kept(lambda contract: len(contract.item_fields) * _rate_columns(contract)),
)
def by_attribute(raw: RawFeatures) -> Array:
    fields = raw.contract.item_fields
    return _rates(raw, keys_of(fields, raw.exposures.encoded, 1), keys_of(fields, raw.candidates.encoded, 1))


@signal(
    "response_by_context",
    "affinity",
    _if_kept(lambda contract: len(contract.remembered_context) * _rate_columns(contract)),
)
def by_context(raw: RawFeatures) -> Array:
    contract = raw.contract
    wanted = zip(
        contract.context_fields, keys_of(contract.context_fields, raw.candidates.context), strict=True
    )
    own = (keys for field, keys in wanted if field in contract.remembered_context)
    return _rates(raw, keys_of(contract.remembered_context, raw.exposures.context), own)


@signal("like_skipped_items", "similarity", _if_kept(lambda _: 1))
def like_skipped_items(raw: RawFeatures) -> Array:
    """The candidate's mean cosine with the items that the user passed over."""
    out = np.zeros(len(raw.candidates.item), np.float32)
    shown, asked = (raw.exposure_offsets, raw.exposures.item), (raw.offsets, raw.candidates.item)
    for snapshot, requests in raw.snapshots:
        mean_cosines(requests, shown, _skipped(raw), asked, snapshot.vectors, out)
    return out


def _rates(raw: RawFeatures, keys: Iterable[Array], wanted: Iterable[Array]) -> Array:
    """For each field, among the exposures that share the candidate's value: how many there are, each
    response's rate, and how far that is from the user's usual rate."""
    totals, outcomes = _totals(raw), _outcomes(raw)
    usual = raw.per_candidate(totals[:, 1:] / np.maximum(totals[:, :1], 1))
    columns: list[Array] = []
    for own, asked in zip(keys, wanted, strict=True):
        sums = matching_sums(raw.exposure_offsets, own, outcomes, raw.offsets, asked)
        shown, responses = sums[:, :1], sums[:, 1:]
        columns += (
            np.log1p(shown),
            responses / (shown + SMOOTHING),
            (responses - shown * usual) / (shown + SMOOTHING),
        )
    return np.hstack(columns)


@shared
def _gaps(raw: RawFeatures) -> Array:
    return np.maximum(raw.user_time.repeat(raw.exposures.lengths) - raw.exposures.time, 0)


@shared
def _skipped(raw: RawFeatures) -> Array:
    """[exposures] 1 for each that is known to have had no response."""
    outcomes = _outcomes(raw)
    return outcomes[:, 0] - outcomes[:, 1:].max(axis=1)


@shared
def _totals(raw: RawFeatures) -> Array:
    """[R, 1 + responses] the sums of `_outcomes`."""
    running = np.zeros((len(raw.exposures.item) + 1, 1 + len(raw.contract.responses)))
    np.cumsum(_outcomes(raw), axis=0, out=running[1:], dtype=np.float64)
    return np.diff(running[raw.exposure_offsets], axis=0).astype(np.float32)


@shared
def _outcomes(raw: RawFeatures) -> Array:
    """[exposures, 1 + responses]: whether its outcome is known, and which responses it had."""
    events, shown, contract = raw.long_histories, raw.exposures, raw.contract
    return attribute_responses(
        (raw.long_offsets, events.item, events.time, events.behavior),
        (raw.exposure_offsets, shown.item, shown.time),
        np.array([*contract.responses.values()]),
        contract.events_read,
    )


@njit(cache=True, nogil=True)
def attribute_responses(
    events: tuple[Array, ...], exposures: tuple[Array, ...], behaviors: Array, longest: int
) -> Array:
    """Credits each event to the latest exposure of its item, if that was within the window before it.

    When a history is `longest`, earlier events were cut off, so the outcomes of exposures from before it are
    unknown.
    """
    (event_offsets, event_item, event_time, behavior), (offsets, item, time) = events, exposures
    out, most = np.zeros((len(item), 1 + len(behaviors)), np.float32), 1
    for request in range(len(offsets) - 1):
        most = max(most, offsets[request + 1] - offsets[request])
    table = np.full(table_size(2 * most), NO_KEY, np.int64)
    latest, used = np.empty(len(table), np.int64), np.empty(most, np.int64)
    for request in range(len(offsets) - 1):
        first, stop, row = event_offsets[request], event_offsets[request + 1], offsets[request]
        while row < offsets[request + 1] and stop - first == longest and time[row] <= event_time[first]:
            row += 1
        out[row : offsets[request + 1], 0], filled = 1, 0
        for event in range(first, stop):
            while row < offsets[request + 1] and time[row] <= event_time[event]:
                slot = slot_of(table, item[row])
                table[slot], latest[slot], used[filled] = item[row], row, slot
                row, filled = row + 1, filled + 1
            slot = slot_of(table, event_item[event])
            if table[slot] != NO_KEY and event_time[event] - time[latest[slot]] <= RESPONSE_WINDOW:
                for k in range(len(behaviors)):
                    if behaviors[k] == behavior[event]:
                        out[latest[slot], 1 + k] = 1
        for slot in used[:filled]:
            table[slot] = NO_KEY
    return out
