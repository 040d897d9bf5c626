"""What training and evaluation read: the timeline, its windows, and all that was fitted on training data."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from seqrank.core import progress
from seqrank.core.clock import DAWN, HOUR, NEVER
from seqrank.core.config.features import FeaturesConfig, RequestsConfig
from seqrank.core.documents import Document, Record
from seqrank.core.storage import Folder
from seqrank.features import arrays
from seqrank.features.arrays import Array, spans
from seqrank.features.catalogue import Catalogue
from seqrank.features.contract import RESERVED, Contract, StateSpec
from seqrank.features.counters import MAX_EXPOSURE_LAG
from seqrank.features.negatives import with_negatives
from seqrank.features.replay import Horizon, Ladder, Replay
from seqrank.features.similarity import Similarity, build_similarity
from seqrank.features.timeline import SHOWN, Requests, Timeline
from seqrank.features.vocabulary import BEHAVIOR, ITEM_ID, Vocabulary, frequent
from seqrank.features.windows import Window, Windows, split

BEHIND = (6 * HOUR, 2 * MAX_EXPOSURE_LAG)
BEHIND_SHARE = 0.3
COUNTED_BEHAVIORS = 10
LARGE_LOG = 500_000  # training requests from which a warm start is the default
EVALUATION_SEED = 0  # the same negatives for every model and every run


class Origin(Record):
    fingerprint: str = ""  # of the manifest
    simulated: bool = False
    parent: str | None = None  # the version that a warm start would begin from
    parent_until: int | None = None  # its `trained_until`


class Summary(Document):
    FILE: ClassVar[str] = "dataset.json"

    origin: Origin
    contract: Contract
    requests: RequestsConfig
    min_count: int
    training_requests: int  # of all ranks together
    cuts: list[int]  # of the similarity snapshots
    oldest_cut: int  # a stale training request goes back no further, so that it finds its snapshot built


@dataclass(frozen=True)
class Dataset:
    folder: Path
    summary: Summary
    timeline: Timeline
    windows: Windows
    vocabulary: Vocabulary

    @classmethod
    def load(cls, location: Path | str, rank: int = 0, ranks: int = 1) -> Self:
        """From a folder or an s3:// URL. The windows hold the requests of this rank's users, maybe none."""
        root = Folder(location)
        timeline, windows = (
            arrays.load(Timeline, (root / "timeline").local()),
            arrays.load(Windows, (root / "windows").local()),
        )
        folder = root.local(Summary.FILE).parent
        vocabulary = Vocabulary.load(root.local(Vocabulary.FILE).parent)
        own = {
            name: each[each.user % ranks == rank]
            for name, each in vars(windows).items()
            if type(each) is Window
        }
        return cls(folder, Summary.load(folder), timeline, replace(windows, **own), vocabulary)

    @property
    def contract(self) -> Contract:
        return self.summary.contract

    @property
    def sampled(self) -> bool:
        """Whether negatives are sampled, for want of impressions."""
        return not self.contract.state.exposures

    def requests(self, window: Window, negatives: int | None = None, seed: int = EVALUATION_SEED) -> Requests:
        if not self.sampled:
            shown = self.timeline.impressions
            sizes = shown.sizes[window.index]
            return shown.arranged(window.index, sizes, spans(shown.offsets[window.index], sizes))
        config = self.summary.requests
        returns = self.contract.history if config.repeats else 0
        negatives = negatives or config.evaluation_negatives
        return with_negatives(self.timeline, window.index, window.user, negatives, returns, seed)

    def replay(self, contract: Contract | None = None, vocabulary: Vocabulary | None = None) -> Replay:
        """By this dataset's contract, or by that of an earlier model."""
        contract = contract or self.contract

        @cache
        def snapshot(cut: int) -> Similarity:
            saved = self.folder / f"similarity{cut}"
            if contract.state.similarity == self.contract.state.similarity and saved.exists():
                return arrays.load(Similarity, saved)
            return build_similarity(self.timeline.touches, cut, contract.state.similarity)

        ladder = Ladder(np.array(self.summary.cuts), snapshot)
        return Replay(self.timeline, contract, vocabulary or self.vocabulary, ladder)

    def training_horizon(self, time: Array, random: np.random.Generator) -> Horizon:
        """A mix of lags, so that one model is right with live events, nightly loads or days without a run."""
        events = _lagged(time, self.summary.requests, random)
        behind = events - np.exp(random.uniform(np.log(BEHIND[0]), np.log(BEHIND[1]), len(time))).astype(
            np.int64
        )
        # On a log that spans years, two weeks are nothing: go back by a share of the requests too.
        times = self.windows.training.time
        steps = (random.random(len(time)) * BEHIND_SHARE * len(times)).astype(np.int64)
        behind = np.minimum(behind, times[np.maximum(np.searchsorted(times, events) - steps, 1) - 1])
        # Many sites post events at once and impressions late or never, and only a run refreshes similarity.
        chance = random.random(len(time))
        exposures, similarity = (np.where(chance < share, behind, events) for share in (0.6, 0.4))
        return Horizon(events, exposures, np.maximum(similarity, np.minimum(self.summary.oldest_cut, events)))

    def code_counts(self) -> dict[str, Array]:
        """How often each code of the item id and attributes occurs before the validation window."""
        cut, contract, items = self.windows.validation_from, self.contract, self.timeline.items
        counts = np.bincount(_appearances(self.timeline, cut)[0], minlength=len(items))
        everything = np.arange(len(items), dtype=np.int32)
        codes = Catalogue(contract, self.vocabulary, items).lookup(everything, np.full(len(items), cut)).codes
        totals, slot = {ITEM_ID: np.bincount(codes[:, 0], counts, contract.items)}, 1
        for field in (field for field in contract.item_fields if field.slots):
            values = codes[:, slot : slot + field.slots].ravel()
            totals[f"item.{field.name}"] = np.bincount(values, np.repeat(counts, field.slots), field.size)
            slot += field.slots
        return totals

    @cached_property
    def ids_from(self) -> Array:
        """When each item reached the count that earns an embedding."""
        item, time = _appearances(self.timeline, self.windows.validation_from)
        counts = np.bincount(item, minlength=len(self.timeline.items))
        earned = counts >= self.summary.min_count
        moments = np.full(len(counts), NEVER)
        by_item = time[np.lexsort((time, item))]
        moments[earned] = by_item[arrays.offsets_of(counts)[:-1][earned] + self.summary.min_count - 1]
        return moments


def _lagged(time: Array, config: RequestsConfig, random: np.random.Generator) -> Array:
    stale = random.random(len(time)) < config.stale_share
    return time - (
        stale * random.uniform(min(config.stale_hours), max(config.stale_hours), len(time)) * HOUR
    ).astype(np.int64)


def snapshot_cuts(time: Array, count: int) -> list[int]:
    """Cuts that part these sorted times evenly."""
    return sorted({int(time[len(time) * step // count]) for step in range(count)})


def build_dataset(
    timeline: Timeline,
    features: FeaturesConfig,
    requests: RequestsConfig,
    origin: Origin,
    folder: Path,
) -> Dataset:
    windows = split(timeline, requests)
    contract, vocabulary = _fit(timeline, windows, features, requests)
    training = windows.training.time
    earliest = int(training[0] - max(requests.stale_hours) * HOUR)
    ladder = {DAWN, earliest, *snapshot_cuts(training, features.snapshots)[1:]}
    cuts = sorted(ladder | {windows.validation_from, windows.gate_from})
    # A warm start reads only the last few. Any other is built when it is first asked for.
    since = origin.parent_until if origin.parent_until and len(training) >= LARGE_LOG else DAWN
    ready = cuts[bisect_right(cuts, since) - 1 :]
    with progress.task("Similarity snapshots", len(ready)) as advance:
        for cut in ready:
            arrays.save(
                build_similarity(timeline.touches, cut, features.similarity), folder / f"similarity{cut}"
            )
            advance(1)
    arrays.save(timeline, folder / "timeline")
    arrays.save(windows, folder / "windows")
    vocabulary.save(folder)
    Summary(
        origin=origin,
        contract=contract,
        requests=requests,
        min_count=features.min_count,
        training_requests=len(training),
        cuts=cuts,
        oldest_cut=max(ready[0], earliest),
    ).save(folder)
    return Dataset.load(folder)


def _appearances(timeline: Timeline, before: int) -> tuple[Array, Array]:
    """Item and time of every event and exposure before a time."""
    activity, exposures = timeline.activity, timeline.exposures
    events, shown = activity.time < before, (exposures.time < before) & (exposures.kind == SHOWN)
    item = np.concatenate([activity.item[events], exposures.item[shown]])
    return item, np.concatenate([activity.time[events], exposures.time[shown]])


def _fit(
    timeline: Timeline, windows: Windows, features: FeaturesConfig, requests: RequestsConfig
) -> tuple[Contract, Vocabulary]:
    """Everything here sees only what came before the validation window."""
    cut, most, training = windows.validation_from, features.max_vocabulary, windows.training
    items, users, activity = timeline.items, timeline.users, timeline.activity
    counts = np.bincount(_appearances(timeline, cut)[0], minlength=len(items))
    behavior_counts = np.bincount(activity.kind[activity.time < cut], minlength=timeline.behaviors.num_rows)
    behaviors = frequent(timeline.behaviors["name"], behavior_counts, 1, most)
    item_ids = frequent(items.ids["id"], counts * ~timeline.anonymous, features.min_count, most)
    vocabulary = Vocabulary(values={ITEM_ID: item_ids, BEHAVIOR: behaviors})

    seen_items, seen_users = np.flatnonzero(counts).astype(np.int32), np.unique(training.user)
    shown = timeline.impressions
    shown_rows = shown.context_row[: shown.offsets[np.searchsorted(shown.time, cut)]]
    horizon = _lagged(training.time, requests, np.random.default_rng(0))
    earlier = np.searchsorted(activity.time, horizon)
    lags = training.time[earlier > 0] - activity.time[earlier[earlier > 0] - 1]
    contract = Contract(
        state=StateSpec(
            half_lives_hours=features.half_lives_hours,
            counted_behaviors=tuple(sorted(behaviors[:COUNTED_BEHAVIORS])) if len(behaviors) > 1 else (),
            exposures=len(timeline.exposures.time) > 0,
            similarity=features.similarity,
        ),
        history=features.history,
        dwell_cuts=tuple(sorted(features.dwell_cuts)),
        max_lag=int(np.quantile(lags, 0.99)) if len(lags) else 0,
        items=len(item_ids) + RESERVED,
        behaviors=len(behaviors) + RESERVED,
        item_fields=vocabulary.learn(
            "item", items.values, items.rows(seen_items, np.full(len(seen_items), cut)), most
        ),
        user_fields=vocabulary.learn(
            "user", users.values, users.rows(seen_users, np.full(len(seen_users), cut)), most
        ),
        context_fields=vocabulary.learn("context", shown.context, shown_rows, most),
    )
    return contract, vocabulary
