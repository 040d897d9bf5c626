"""The evaluate step: candidates and champion score the same requests, each through its served bundle."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqrank.core import progress
from seqrank.core.clock import DAY, MAX_TIME, MIN_TIME
from seqrank.core.config import Config
from seqrank.core.workspace import Workspace
from seqrank.features.counters.decayed import FOREVER
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs, Replay
from seqrank.release.evaluation import (
    CHAMPION,
    NIGHTLY,
    POPULARITY,
    RECENT_COUNT,
    CandidateModel,
    ChampionRef,
    Evaluation,
    ScoredRows,
)
from seqrank.release.registry import Registry
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.gauc import group_aucs
from seqrank.scoring.model_card import BUNDLE

TIMED_CANDIDATES, TIMED_RUNS = 200, 15


def evaluate(config: Config, dataset: Path, standing: Path, models: Sequence[Path], out: Path) -> None:
    """`models` are outputs of the train step."""
    data, against = Dataset.load(dataset), ChampionRef.load(standing)
    candidates = {bundle.card.model: bundle for bundle in (Bundle(model / BUNDLE) for model in models)}
    # Validation alone picks the challenger, so that the gate window decides one thing only.
    challenger = max(sorted(candidates), key=lambda name: candidates[name].card.validation_gauc or 0)
    champion = Bundle(Registry(Workspace(config.workdir)).fetch(against.bundle)) if against.bundle else None
    requests = data.requests(
        data.windows.gate.between(champion.card.trained_until if champion else MIN_TIME, MAX_TIME)
    )

    replay, cutoffs = data.replay(), FeatureCutoffs.for_evaluation(requests)
    with progress.task("Scoring the gate window", len(candidates) + 1 + bool(champion)) as advance:
        parts: dict[str, list[Array]] = {name: [np.zeros(0)] for name in candidates}
        for batch in replay.batches(requests, cutoffs):
            for name, bundle in candidates.items():
                parts[name].append(bundle.score(batch))
                advance(len(batch) / len(requests))
        scores = {name: np.concatenate(each) for name, each in parts.items()}
        midnight = requests.time // DAY * DAY
        if (midnight == requests.time).all():  # a log of dates, to which a nightly load loses nothing
            scores[NIGHTLY] = scores[challenger]
        else:
            scores[NIGHTLY] = candidates[challenger].replay(replay, requests, FeatureCutoffs.at(midnight))
        advance(1)
        if champion:
            scores[CHAMPION] = champion.replay(
                data.replay(champion.card.contract, champion.vocabulary), requests, cutoffs
            )
            advance(1)
    counts = replay.popularity(requests, cutoffs)
    scores[POPULARITY] = counts.pop(FOREVER)
    scores[RECENT_COUNT] = counts[half_life := _best_half_life(requests, counts)]

    arrays.save(_rows(data, requests, scores), out)
    Evaluation(
        standing=against,
        candidates={
            name: CandidateModel(
                bundle=card.id, validation_gauc=card.validation_gauc, export_gap=card.export_gap
            )
            for name, card in ((name, bundle.card) for name, bundle in candidates.items())
        },
        challenger=challenger,
        latency_ms=_latency(candidates[challenger], replay),
        recent_half_life_hours=half_life,
        sampled_negatives=data.sampled,
        simulated=data.summary.origin.simulated,
    ).save(out)


def _best_half_life(requests: Requests, counts: dict[float, Array]) -> float:
    """Picks on the gate window itself, which favours the baseline."""
    users = requests.user.repeat(requests.sizes)
    return max(counts, key=lambda hours: group_aucs(users, requests.label, counts[hours]).gauc or 0)


def _rows(dataset: Dataset, requests: Requests, scores: dict[str, Array]) -> ScoredRows:
    timeline, windows = dataset.timeline, dataset.windows
    request = np.repeat(np.arange(len(requests)), requests.sizes)
    _, earlier = timeline.events.histories(requests.user, np.full(len(requests), windows.gate_from), 1)
    _, lengths = timeline.events.histories(requests.user, requests.time, dataset.contract.history)
    new_positive = (timeline.first_seen[requests.item] >= windows.validation_from) & (requests.label > 0)
    new_item = np.bincount(request, new_positive, len(requests)) > 0
    # Users go by their first request, so that the bootstrap draws the same ones whatever the shards.
    users = pa.array(requests.user).dictionary_encode().indices.to_numpy()
    return ScoredRows(
        users[request],
        request,
        requests.label,
        earlier[request] == 0,
        new_item[request],
        pa.table(scores),
        lengths[request],
    )


def _latency(bundle: Bundle, replay: Replay) -> float:
    """Milliseconds of processor time, which a busy machine does not inflate, for the longest history."""
    timeline = replay.timeline
    user = np.array([np.diff(timeline.events.offsets).argmax()], np.int32)
    items = np.arange(TIMED_CANDIDATES, dtype=np.int32) % len(timeline.items)
    request = Requests.unlabelled(user, np.array([timeline.end]), np.array([len(items)]), items, pa.table({}))
    inputs, spent = next(replay.batches(request)).inputs, []
    for _ in range(TIMED_RUNS):
        start = time.thread_time()
        bundle.run(inputs)
        spent.append(time.thread_time() - start)
    return statistics.median(spent) * 1000
