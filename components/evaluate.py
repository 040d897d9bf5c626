"""The evaluate step: candidates and champion score the same requests, each through its served bundle."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqrank.core import progress
from seqrank.core.clock import DAY, MAX_TIME, MIN_TIME
from seqrank.core.config import Config
from seqrank.core.workspace import Workspace
from seqrank.features.contract import Contract
from seqrank.features.counters.decayed import FOREVER
from seqrank.features.data import arrays
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs, Replay
from seqrank.release.evaluation import CandidateModel, ChampionRef, Evaluation, ScoredRows
from seqrank.release.registry import Registry
from seqrank.release.verdict import CHAMPION, NIGHTLY, POPULARITY, RECENT_COUNT, TRENDING
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.gauc import group_aucs
from seqrank.scoring.model_card import BUNDLE
from seqrank.scoring.objectives import blend, observed, shared_columns
from seqrank.scoring.retrieval.accuracy import Recommended, replay_recommendations
from seqrank.scoring.retrieval.past_requests import Cases

TIMED_CANDIDATES, TIMED_RUNS = 200, 15
RECOMMENDATIONS = 1000  # that are replayed, at most


def evaluate(config: Config, dataset: Path, standing: Path, models: Sequence[Path], out: Path) -> None:
    """`models` are outputs of the train step."""
    data, against = Dataset.load(dataset), ChampionRef.load(standing)
    candidates = {bundle.card.model: bundle for bundle in (Bundle(model / BUNDLE) for model in models)}
    # Validation alone picks the challenger, so that the gate window decides one thing only.
    challenger = max(sorted(candidates), key=lambda name: candidates[name].card.validation_gauc or 0)
    champion = Bundle(Registry(Workspace(config.workdir)).fetch(against.bundle)) if against.bundle else None
    window = data.windows.gate.between(champion.card.trained_until if champion else MIN_TIME, MAX_TIME)
    requests = data.requests(window)

    contract, gains = data.contract, observed(data.contract, requests)
    replay, cutoffs = data.replay(), FeatureCutoffs.for_evaluation(requests)
    rivals = {challenger: (replay, candidates[challenger])}
    with progress.task("Scoring the gate window", len(candidates) + 1 + bool(champion)) as advance:
        parts: dict[str, list[Array]] = {
            name: [np.zeros((0, len(contract.objectives) or 1))] for name in candidates
        }
        for batch in replay.batches(requests, cutoffs):
            for name, bundle in candidates.items():
                parts[name].append(bundle.predict(batch))
                advance(len(batch) / len(requests))
        predictions = {name: np.concatenate(each) for name, each in parts.items()}
        scores = {name: blend(contract, each) for name, each in predictions.items()}
        midnight = requests.time // DAY * DAY
        if (midnight == requests.time).all():  # a log of dates, to which a nightly load loses nothing
            scores[NIGHTLY] = scores[challenger]
        else:
            scores[NIGHTLY] = candidates[challenger].replay(replay, requests, FeatureCutoffs.at(midnight))
        advance(1)
        if champion:
            own = data.replay(champion.card.contract, champion.vocabulary)
            rivals[CHAMPION] = own, champion
            predictions[CHAMPION] = champion.predict_all(own.batches(requests, cutoffs))
            scores[CHAMPION] = champion.blend(predictions[CHAMPION])
            advance(1)
    counts = replay.popularity(requests, cutoffs)
    scores[POPULARITY] = counts.pop(FOREVER)
    scores[RECENT_COUNT] = counts[half_life := _best_half_life(requests, blend(contract, gains), counts)]

    cases = Cases.of(data, window)
    cases = cases[~cases.is_repeat].evenly(RECOMMENDATIONS)
    recommended = _recommendations(data, cases, rivals)

    shared = shared_columns(contract, champion.card.contract) if champion else {}
    rows = replace(
        _rows(data, requests, scores),
        label=blend(contract, gains),
        outcomes=pa.table({each.name: gains[:, place] for place, each in enumerate(contract.objectives)}),
        predictions=_by_objective(contract, predictions, scores, shared),
        hits=pa.table(
            {"user": _numbered(cases.user)} | {name: each.hits for name, each in recommended.items()}
        ),
    )
    arrays.save(rows, out)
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
        objectives=contract.objectives,
        champion_objectives=list(shared),
        champion_has_same_blend=not champion or _weights(champion.card.contract) == _weights(contract),
        recommendations={name: each.metrics for name, each in recommended.items()},
    ).save(out)


def _recommendations(
    data: Dataset, cases: Cases, rivals: dict[str, tuple[Replay, Bundle]]
) -> dict[str, Recommended]:
    """Returns the results of each bundle on the whole catalogue, and then those of the trending count."""
    if not len(cases):
        return {}
    results = {}
    with progress.task("Recommending on the gate window", len(rivals)) as advance:
        for name, (replay, bundle) in rivals.items():
            results[name], trending = replay_recommendations(data, replay, bundle, cases)
            advance(1)
    return results | {TRENDING: trending}


def _numbered(users: Array) -> Array:
    """Numbers users by their first request, so that the bootstrap draws the same ones whatever the shards."""
    return pa.array(users).dictionary_encode().indices.to_numpy()


def _weights(contract: Contract) -> dict[str, float]:
    return {each.title: each.weight for each in contract.objectives if each.weight}


def _by_objective(
    contract: Contract, predictions: dict[str, Array], scores: dict[str, Array], champions: dict[str, int]
) -> pa.Table:
    """Returns each model's prediction of each objective. `champions` has the champion's columns, by name.

    A model that does not predict an objective is judged by its score, reversed for a behaviour to avoid.
    """
    table = {}
    for place, objective in enumerate(contract.objectives):
        for model in (name for name in scores if name != NIGHTLY):
            column = champions.get(objective.name) if model == CHAMPION else place
            if model in predictions and column is not None:
                table[f"{model}/{objective.name}"] = predictions[model][:, column]
            else:
                table[f"{model}/{objective.name}"] = -scores[model] if objective.weight < 0 else scores[model]
    return pa.table(table)


def _best_half_life(requests: Requests, gains: Array, counts: dict[float, Array]) -> float:
    """Picks on the gate window itself, which favours the baseline."""
    users = requests.user.repeat(requests.sizes)
    return max(counts, key=lambda hours: group_aucs(users, gains, counts[hours]).gauc or 0)


def _rows(dataset: Dataset, requests: Requests, scores: dict[str, Array]) -> ScoredRows:
    timeline, windows = dataset.timeline, dataset.windows
    request = np.repeat(np.arange(len(requests)), requests.sizes)
    _, earlier = timeline.events.histories(requests.user, np.full(len(requests), windows.gate_from), 1)
    _, lengths = timeline.events.histories(requests.user, requests.time, dataset.contract.history)
    new_positive = (timeline.first_seen[requests.item] >= windows.validation_from) & (requests.label > 0)
    new_item = np.bincount(request, new_positive, len(requests)) > 0
    return ScoredRows(
        _numbered(requests.user)[request],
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
