"""The dataset that training and evaluation read: the time windows, the users' data and the vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from seqrank.core.clock import DAY, HOUR, MAX_TIME
from seqrank.core.config.features import RequestsConfig
from seqrank.core.documents import Document, Record
from seqrank.core.storage.folder import Folder
from seqrank.features.contract import Contract, FieldSpec, Owner
from seqrank.features.counters.decayed import MAX_EXPOSURE_LAG
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.data.shard_slices import Reach
from seqrank.features.data.tables import Requests, Stream, Timeline
from seqrank.features.encoding import sentence_model
from seqrank.features.encoding.content_encoder import ContentEncoder
from seqrank.features.encoding.item_encoder import ItemEncoder
from seqrank.features.encoding.vocabulary import ITEM_ID, Vocabulary
from seqrank.features.offline.negative_sampling import NegativeSampler
from seqrank.features.offline.outcomes import label_sampled
from seqrank.features.offline.rank_partition import RankPartition
from seqrank.features.offline.replay import FeatureCutoffs, Replay, SnapshotIndex
from seqrank.features.offline.sorted_log import SortedLog
from seqrank.features.offline.splits import Window, Windows

# How stale exposures and similarity can be in training: by a time in this range, or a share of the requests.
BEHIND = (6 * HOUR, 2 * MAX_EXPOSURE_LAG)
BEHIND_SHARE = 0.3
LARGE_LOG = 500_000  # training requests from which a warm start is the default
EVALUATION_SEED = 0  # the same negatives for every model and every run


class Provenance(Record):
    fingerprint: str = ""  # of the manifest
    code: str = ""  # the digest of the code that made it
    simulated: bool = False
    parent: str | None = None  # the version that a warm start would begin from
    parent_until: int | None = None  # its `trained_until`


class DatasetInfo(Document):
    FILE: ClassVar[str] = "dataset.json"
    FORMAT: ClassVar[int] = 2

    origin: Provenance
    contract: Contract
    requests: RequestsConfig
    min_count: int
    training_requests: int  # of all ranks together
    cuts: list[int]  # of the similarity snapshots
    oldest_cut: int  # a stale training request goes back no further, so that it finds its snapshot built
    location: str | None = None  # the URL of the other files, if they are not in this file's folder


@dataclass(frozen=True)
class SharedArrays:
    """The arrays that are the same for every rank."""

    training_times: Array
    counts: Array  # [items] events and exposures before the validation window
    ids_from: Array  # [items] when each reached `min_count`, from which it has its own embedding
    pool: Stream  # the events that popular negatives are drawn from


@dataclass(frozen=True)
class Dataset:
    folder: Path | str
    summary: DatasetInfo
    log: SortedLog
    shards: range  # those that this rank reads
    timeline: Timeline  # the whole of a log of one shard, and otherwise what the windows' requests can see
    windows: Windows
    vocabulary: Vocabulary
    common: SharedArrays

    @classmethod
    def load(cls, folder: Path | str, rank: int = 0, ranks: int = 1) -> Self:
        """Loads from a folder or an s3:// URL. The windows hold only this rank's users, and may be empty."""
        root = Folder(folder)
        summary = DatasetInfo.load(root.local(DatasetInfo.FILE).parent)
        root = Folder(summary.location) if summary.location else root
        log = SortedLog.open(root)
        # Each shard's users are split into `ranks` buckets. Each rank takes as many consecutive buckets.
        buckets = range(rank * len(log.shards), (rank + 1) * len(log.shards))
        shards = range(buckets[0] // ranks, buckets[-1] // ranks + 1)

        def own(shard: int) -> RankPartition:
            part = RankPartition.load(log, shard)
            mine = np.isin(shard * ranks + np.arange(len(part.shard.users)) % ranks, buckets)
            return replace(part, windows=part.windows.each(lambda w: w if mine.all() else w[mine[w.user]]))

        part = RankPartition.join([own(shard) for shard in shards], log.extent.has_exposures)
        vocabulary = Vocabulary.load(root.local(Vocabulary.FILE).parent)
        for name in sentence_model.DATASET_FILES if summary.contract.sentence_model else ():
            root.local(name)  # downloads it beside the vocabulary
        common = arrays.load(SharedArrays, root / "common")
        return cls(
            folder, summary, log, shards, log.with_global_tables(part.shard), part.windows, vocabulary, common
        )

    @property
    def contract(self) -> Contract:
        return self.summary.contract

    @property
    def sampled(self) -> bool:
        """Whether negatives are sampled, because the log has no impressions."""
        return not self.contract.state.exposures

    @property
    def ids_from(self) -> Array:
        return self.common.ids_from

    def requests(self, window: Window, negatives: int | None = None, seed: int = EVALUATION_SEED) -> Requests:
        """Returns the window's requests: logged impressions, or positives with sampled negatives."""
        if not self.sampled:
            return self.timeline.impressions.take(window.index)
        config = self.summary.requests
        returns = self.contract.history if config.repeats else 0
        drawn = self._negatives.sample(window, negatives or config.evaluation_negatives, returns, seed)
        objectives = self.contract.objectives
        return label_sampled(drawn, window, self.timeline, objectives) if objectives else drawn

    def replay(self, contract: Contract | None = None, vocabulary: Vocabulary | None = None) -> Replay:
        """Returns a `Replay` for this dataset's contract, or for that of an earlier model."""
        contract, timeline = contract or self.contract, self.timeline
        own = self.contract
        reads_more = contract.events_read > own.events_read or contract.user_exposures > own.user_exposures
        if reads_more and len(self.log.shards) > 1:
            lag = longest_lag(self.summary.requests)
            exposures = exposure_reach(int(self.common.training_times[0]), lag, contract.user_exposures)
            parts = [
                RankPartition.cut(self.log, shard, contract.events_read, lag, exposures)
                for shard in self.shards
            ]
            timeline = self.log.with_global_tables(RankPartition.join(parts, not self.sampled).shard)
        snapshot = cache(lambda cut: self.log.similarity(cut, contract.state.similarity))
        snapshot_index = SnapshotIndex(np.array(self.summary.cuts), snapshot)
        return Replay(self.log, timeline, contract, vocabulary or self.vocabulary, snapshot_index)

    def training_cutoffs(self, time: Array, random: np.random.Generator) -> FeatureCutoffs:
        """Draws how stale each training request's features are.

        The mix of lags makes one model work with live events, with nightly loads, and after days without a
        run.
        """
        events = lagged(time, self.summary.requests, random)
        stale = events - np.exp(random.uniform(np.log(BEHIND[0]), np.log(BEHIND[1]), len(time))).astype(
            np.int64
        )
        # On a log that spans years, two weeks are nothing: go back by a share of the requests too.
        times = self.common.training_times
        steps = (random.random(len(time)) * BEHIND_SHARE * len(times)).astype(np.int64)
        stale = np.minimum(stale, times[np.maximum(np.searchsorted(times, events) - steps, 1) - 1])
        # Many sites post events at once and impressions late or never, and only a run refreshes similarity.
        chance = random.random(len(time))
        exposures, similarity = (np.where(chance < share, stale, events) for share in (0.6, 0.4))
        return FeatureCutoffs(
            events, exposures, np.maximum(similarity, np.minimum(self.summary.oldest_cut, events))
        )

    def code_counts(self) -> dict[str, Array]:
        """Returns how often each code of the item id and attributes occurs before the validation window."""
        cut, contract, items = self.windows.validation_from, self.contract, self.timeline.items
        counts, everything = self.common.counts, np.arange(len(items), dtype=np.int32)
        codes = (
            ItemEncoder(contract, self.vocabulary, items).lookup(everything, np.full(len(items), cut)).codes
        )
        id_counts = {ITEM_ID: np.bincount(codes[:, 0], counts, contract.items)}
        id_counts |= self._word_counts(
            "item", items.values, items.rows(everything, np.full(len(items), cut)), counts
        )
        return id_counts | _field_counts("item", contract.item_fields, codes[:, 1:], counts)

    def request_code_counts(self) -> dict[str, Array]:
        """Returns how often each profile and context code occurs in this rank's training requests."""
        window, users, contract = self.windows.training, self.timeline.users, self.contract
        sizes, encode = np.ones(len(window)), self.vocabulary.encode_table
        totals = {}
        if not self.sampled:
            shown = self.timeline.impressions.take(window.index)
            codes = encode("context", contract.context_fields, shown.context, shown.context_row).codes
            sizes = shown.sizes
            totals = _field_counts("context", contract.context_fields, codes, np.ones(len(codes)))
            totals |= self._word_counts("context", shown.context, shown.context_row, np.ones(len(codes)))
        versions = users.rows(window.user, window.time)
        codes = encode("user", contract.user_fields, users.values, versions).codes
        totals |= self._word_counts("user", users.values, versions, sizes)
        return totals | _field_counts("user", contract.user_fields, codes, sizes)

    def _word_counts(self, owner: Owner, table: pa.Table, rows: Array, weights: Array) -> dict[str, Array]:
        return ContentEncoder(self.contract, self.vocabulary).word_counts(owner, table, rows, weights)

    @cached_property
    def _negatives(self) -> NegativeSampler:
        return NegativeSampler(self.timeline, self.common.pool)


def _field_counts(
    owner: Owner, fields: Sequence[FieldSpec], codes: Array, weights: Array
) -> dict[str, Array]:
    totals, slot = {}, 0
    for field in (field for field in fields if field.slots):
        values = codes[:, slot : slot + field.slots].ravel()
        totals[f"{owner}.{field.name}"] = np.bincount(values, np.repeat(weights, field.slots), field.size)
        slot += field.slots
    return totals


def lagged(time: Array, config: RequestsConfig, random: np.random.Generator) -> Array:
    """Returns the times, with a random `stale_share` of them moved back by `stale_hours`."""
    stale = random.random(len(time)) < config.stale_share
    return time - (
        stale * random.uniform(min(config.stale_hours), max(config.stale_hours), len(time)) * HOUR
    ).astype(np.int64)


def exposure_reach(training_from: int, lag: int, length: int) -> Reach:
    """Returns the exposures that a dataset needs. The stalest training request reads the oldest of them."""
    return Reach(training_from - lag - BEHIND[1] if length else MAX_TIME, length)


def longest_lag(config: RequestsConfig) -> int:
    """Returns how stale a request's events can be, in training or in the gate's nightly-load figure."""
    return max(int(max(config.stale_hours) * HOUR), DAY)
