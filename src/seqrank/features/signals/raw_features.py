"""What a signal's kernel can read. All of it comes from strictly before each request.

R requests, N history events, M candidates. Times are in milliseconds.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from seqrank.core.clock import MIN_TIME
from seqrank.features.contract import Contract
from seqrank.features.counters.decayed import CounterValues
from seqrank.features.data.arrays import Array, offsets_of, spans
from seqrank.features.encoding.content_encoder import RequestContent
from seqrank.features.encoding.vocabulary import Encoded
from seqrank.features.similarity.snapshot import Similarity


class Histories(NamedTuple):
    """The events of all the requests, end to end, each request's oldest first."""

    lengths: Array  # [R]
    item: Array  # [N]
    time: Array
    behavior: Array  # the model's codes
    dwell: Array
    encoded: Encoded  # the items' attributes, as they were at the time

    def last(self, count: int) -> Histories:
        """Keeps each request's newest events."""
        if self.lengths.max() <= count:
            return self
        lengths = np.minimum(self.lengths, count)
        rows = spans(np.cumsum(self.lengths) - lengths, lengths)
        columns = (self.item[rows], self.time[rows], self.behavior[rows], self.dwell[rows])
        return Histories(lengths, *columns, self.encoded.take(rows))


class Exposures(NamedTuple):
    """The items that each request's user was last shown, end to end, oldest first."""

    lengths: Array  # [R]
    item: Array
    time: Array
    encoded: Encoded  # the items' attributes, as they were at the time
    context: Encoded  # the fields of `Contract.remembered_context`


class UserRows(NamedTuple):
    """What is known of each request's user."""

    events: Histories  # up to `Contract.events_read` of them
    exposures: Exposures
    profiles: Encoded  # [R]


class Audiences(NamedTuple):
    """Rows of `Tastes`."""

    sums: Array  # [M] over the users of the candidate's events since the snapshot
    own: Array  # [R] the user's


class CandidateFeatures(NamedTuple):
    """The candidates of all the requests, end to end."""

    sizes: Array  # [R]
    item: Array  # [M]
    encoded: Encoded  # `codes` has the item's id and its categories, and `numbers` its scaled amounts
    context: Encoded
    activity: CounterValues  # `counts` has its decayed events, and `ages` the time since its first and last
    exposures: CounterValues | None  # the same for its impressions and their clicks
    audiences: Audiences | None


class RawFeatures:
    def __init__(
        self,
        contract: Contract,
        time: Array,
        users: UserRows,
        candidates: CandidateFeatures,
        snapshots: Sequence[tuple[Similarity, Array]],
        content: RequestContent,
    ) -> None:
        """`snapshots` pairs each similarity snapshot with the indices of the requests that read it."""
        self.contract, self.snapshots, self.content = contract, snapshots, content
        self.candidates, self.exposures = candidates, users.exposures
        # `histories` has the events that attention reads, and `long_histories` all that are kept.
        self.long_histories, self.histories = users.events, (histories := users.events.last(contract.history))
        # [R + 1] Request r has the rows from offsets[r] up to offsets[r + 1].
        self.event_offsets, self.offsets = offsets_of(histories.lengths), offsets_of(candidates.sizes)
        self.long_offsets, self.exposure_offsets = (
            offsets_of(users.events.lengths),
            offsets_of(users.exposures.lengths),
        )

        # [R] How far the counters are behind the request. It is capped at the largest lag trained on, so that
        # a log from last year ranks sensibly today.
        watermark = candidates.activity.watermark
        self.lag = np.minimum(np.maximum(time - watermark, 0), contract.max_lag)
        # [R] The request's time, with that cap.
        self.site_time = np.where(watermark > MIN_TIME, watermark + self.lag, time)
        # [R] The same, but later for a user whose own events are ahead of the site's clock.
        newest = self.of_newest_event(histories.time, MIN_TIME)
        self.user_time = np.maximum(self.site_time, np.minimum(time, newest + contract.max_lag))
        # [N] How long before that each event happened.
        self.gap = np.maximum(self.user_time.repeat(histories.lengths) - histories.time, 0)
        self.results: dict[object, Any] = {}  # see `shared`

    def per_candidate(self, values: Array) -> Array:
        """[R, ...] -> [M, ...]: each request's value for each of its candidates."""
        return values.repeat(self.candidates.sizes, axis=0)

    def of_newest_event(self, values: Array, default: float) -> Array:
        """[N] -> [R]: the value of each request's newest event, or `default` if its history is empty."""
        return np.where(self.histories.lengths > 0, np.append(values, 0)[self.event_offsets[1:] - 1], default)


def shared[T](compute: Callable[[RawFeatures], T]) -> Callable[[RawFeatures], T]:
    """Decorates work that several signals need, so that it is done once for a batch."""

    @wraps(compute)
    def cached(raw: RawFeatures) -> T:
        if compute not in raw.results:
            raw.results[compute] = compute(raw)
        return raw.results[compute]

    return cached
