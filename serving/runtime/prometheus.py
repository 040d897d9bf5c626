"""Defines the Prometheus metrics. BentoML sums counters and histograms over a replica's workers."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily

from seqrank.core import clock
from seqrank.serving.runtime.model_loader import LoadedModels

SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
SCORES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.97, 1, 2, 5, 10, 100, 1000)

REQUESTS = Histogram("seqrank_request_seconds", "Time to answer.", ["endpoint", "status"], buckets=SECONDS)
_STAGES = Histogram("seqrank_stage_seconds", "Time in each stage of a request.", ["stage"], buckets=SECONDS)
QUEUE, STORE, RETRIEVE, MODEL, JOURNAL = map(
    _STAGES.labels, ("queue", "store", "retrieve", "model", "journal")
)
_RANKINGS = Counter("seqrank_rankings", "Rankings served.", ["degraded"])
RANKINGS = {degraded: _RANKINGS.labels(str(degraded).lower()) for degraded in (False, True)}
_IDS = Counter("seqrank_ids", "Users and candidates that were asked about.", ["entity", "known"])
USERS, ITEMS = (
    {known: _IDS.labels(entity, str(known).lower()) for known in (False, True)} for entity in ("user", "item")
)
SCORE = Histogram(
    "seqrank_score", "The score of one random candidate per ranking.", ["version"], buckets=SCORES
)
ROWS = Counter("seqrank_journal_rows", "Rows that were accepted.", ["kind"])
MISSING_OBJECTIVES = Counter(
    "seqrank_missing_objectives",
    "Rankings that asked for an objective which their model lacks.",
    ["objective"],
)
MISSING_CONTEXT = Counter(
    "seqrank_missing_context", "Rankings without an input that the model reads.", ["field"]
)
_UNKNOWN = Counter("seqrank_unknown_behaviors", "Events with a behaviour that the log lacks.", ["behavior"])
MAX_BEHAVIOR_LABELS = 20  # callers choose these labels, so their number is limited
_labelled: set[str] = set()


def count_unknown_behaviors(events: Mapping[str, int]) -> None:
    for name, count in events.items():
        if len(_labelled) < MAX_BEHAVIOR_LABELS:
            _labelled.add(name)
        _UNKNOWN.labels(name if name in _labelled else "(others)").inc(count)


@dataclass(frozen=True)
class Gauges:
    """The gauges of the worker that answers a scrape. None is stored, so a dead worker leaves none behind."""

    loaded: LoadedModels | None
    refused: int
    stuck: bool
    degraded: bool
    lost: bool
    writer_lag_seconds: float
    max_backlog: int

    def text(self) -> str:
        return generate_latest(self).decode()

    def collect(self) -> Iterable[GaugeMetricFamily]:
        for name, meaning, value in self._values():
            yield GaugeMetricFamily(f"seqrank_{name}", meaning, value)
        serving = GaugeMetricFamily("seqrank_model_info", "What serves.", labels=["role", "version", "model"])
        for role, model in zip(
            ("champion", "trial"), self.loaded.models if self.loaded else (), strict=False
        ):
            serving.add_metric([role, model.version, model.ranker.bundle.card.model], 1)
        yield serving

    def _values(self) -> Iterator[tuple[str, str, float]]:
        yield "ready", "Whether there is a model to serve.", self.loaded is not None
        yield "refused_bundles", "Versions that the registry names and that cannot be loaded.", self.refused
        yield "reload_failing", "Whether the registry or the published features are unreadable.", self.stuck
        yield "store_up", "Whether the online store answers in time.", not self.degraded
        yield "rows_lost", "Whether the store has lost rows that were acknowledged.", self.lost
        if self.loaded is None:
            return
        consumer, card = self.loaded.features.consumer, self.loaded.champion.ranker.bundle.card

        def age(moment: int) -> float:
            return (clock.now() - moment) / clock.SECOND

        yield "model_age_seconds", "Since the end of the champion's training data.", age(card.trained_until)
        yield (
            "published_age_seconds",
            "Since the newest event that a run published.",
            age(consumer.published.watermark),
        )
        yield (
            "feature_age_seconds",
            "Since the site's clock, which live events move.",
            age(consumer.items.watermark),
        )
        yield "journal_backlog_rows", "Live rows that await the next run.", consumer.backlog
        yield "journal_limit_rows", "The backlog at which writes are refused.", self.max_backlog
        yield (
            "writer_lag_seconds",
            "How long the writer has been behind without progress.",
            self.writer_lag_seconds,
        )
