"""Measures recommendations from the whole catalogue, on past requests."""

from typing import NamedTuple

import numpy as np

from seqrank.features.data.arrays import Array
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs, Replay
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.retrieval.past_requests import DRAWN, Cases, past_features, past_sources, touched_before
from seqrank.scoring.retrieval.sources import top_k
from seqrank.scoring.retrieval.trends import HALF_LIVES
from seqrank.scoring.top_metrics import TOP, TopMetrics


class Recommended(NamedTuple):
    hits: Array  # [cases]
    metrics: TopMetrics


def replay_recommendations(
    dataset: Dataset, replay: Replay, bundle: Bundle, cases: Cases
) -> tuple[Recommended, Recommended]:
    """Returns the results of a bundle, and those of the trending count at its best half-life.

    Lists leave out what the user had touched. They are ordered by the chance of a click, not by a blend of
    objectives. `cases` must be in order of time, and not empty.
    """
    cutoffs, candidates, evidence = FeatureCutoffs.at(cases.time), [], []
    trending: list[list[Array]] = [[] for _ in HALF_LIVES]
    for case, (sources, offered) in enumerate(past_sources(dataset, replay, cases, cutoffs)):
        offered[touched_before(replay, cases.user[case], cases.time[case])] = False
        candidates.append(sources.draw(DRAWN, offered))
        evidence.append(sources.evidence(candidates[-1]))
        rows = np.flatnonzero(offered[sources.trends.items])
        for lists, counts in zip(trending, sources.trends.counts[rows].T, strict=True):
            lists.append(sources.trends.items[rows[top_k(counts, TOP)]])

    logits = [
        bundle.reranker.logits(features) if bundle.reranker else features[:, 0]
        for features in past_features(replay, bundle, cases, cutoffs, candidates, evidence)
    ]
    scores = np.split(np.concatenate([np.zeros(0), *logits]), np.cumsum(list(map(len, candidates)))[:-1])
    items = int(np.count_nonzero(replay.timeline.first_seen <= cases.time[-1]))
    ours = _judge(cases, [each[top_k(own, TOP)] for each, own in zip(candidates, scores, strict=True)], items)
    ours.metrics.recall = float(cases.with_candidates(candidates).label.sum() / len(cases))
    return ours, max((_judge(cases, lists, items) for lists in trending), key=lambda each: each.hits.sum())


def _judge(cases: Cases, lists: list[Array], items: int) -> Recommended:
    discounts = 1 / np.log2(np.arange(TOP) + 2)
    gains = np.array(
        [(own == item) @ discounts[: len(own)] for own, item in zip(lists, cases.item, strict=True)]
    )
    coverage = len(np.unique(np.concatenate(lists))) / max(items, 1)
    return Recommended(
        gains > 0, TopMetrics(hit_rate=np.mean(gains > 0), ndcg=gains.mean(), coverage=coverage)
    )
