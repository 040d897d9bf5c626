"""Collects the re-ranker's examples: what retrieval would have handed over for past requests."""

from typing import NamedTuple

import numpy as np

from seqrank.core.clock import MAX_TIME
from seqrank.features.data.arrays import Array
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import Replay
from seqrank.features.offline.splits import Window
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.retrieval.past_requests import DRAWN, Cases, past_features, past_sources, touched_before

MIN_REQUESTS, MAX_REQUESTS = 2000, 6000  # that are replayed
MIN_EXAMPLES = 300  # of those, whose chosen item was retrieved
NEGATIVES = 31  # that are sampled from a request's candidates
REPEAT_SHARE = 0.125  # of the requests, which may get items that the user has touched


class Examples(NamedTuple):
    """R requests whose chosen item was retrieved. It is in column 0, and negatives are in the others."""

    features: Array  # [R, 1 + NEGATIVES, F]
    log_weights: Array  # [R, 1 + NEGATIVES] of how many candidates each stands for


def collect(dataset: Dataset, replay: Replay, bundle: Bundle, random: np.random.Generator) -> Examples | None:
    """Returns examples from before the gate window, or None if there are too few to learn an order from."""
    # The validation window alone can be an hour of one day, so some come from the time before it.
    windows = dataset.windows
    earlier = windows.training[len(windows.training) * 3 // 4 :]
    window = Window.join([earlier, windows.catch_up]).between(dataset.summary.oldest_cut, MAX_TIME)
    cases = Cases.of(dataset, window)
    with_repeats = random.random(len(cases)) < REPEAT_SHARE
    rows = random.permutation(np.flatnonzero(with_repeats | ~cases.is_repeat))
    if len(rows) < MIN_REQUESTS:
        return None
    is_newest = cases.time[rows] >= windows.validation_from
    rows = np.append(rows[is_newest][: MAX_REQUESTS * 3 // 5], rows[~is_newest])[:MAX_REQUESTS]
    cutoffs = dataset.training_cutoffs(cases.time[rows], random)
    order = np.argsort(cutoffs.events, kind="stable")
    cases, with_repeats, cutoffs = cases[rows[order]], with_repeats[rows[order]], cutoffs.take(order)

    found, candidates, evidence, weights = [], [], [], []
    for case, (sources, offered) in enumerate(past_sources(dataset, replay, cases, cutoffs)):
        if not with_repeats[case]:
            offered[touched_before(replay, cases.user[case], cutoffs.events[case])] = False
        drawn = sources.draw(DRAWN, offered)
        if len(drawn) > 1 and cases.item[case] in drawn:
            others = drawn[drawn != cases.item[case]]
            places, stands_for = _sample(len(others), random)
            found.append(case)
            candidates.append(np.append(cases.item[case], others[places]))
            evidence.append(sources.evidence(candidates[-1]))
            weights.append(np.append(1, stands_for))
    if len(found) < MIN_EXAMPLES:
        return None
    chosen = np.array(found)
    parts = list(past_features(replay, bundle, cases[chosen], cutoffs.take(chosen), candidates, evidence))
    features = np.concatenate(parts).reshape(len(found), 1 + NEGATIVES, -1)
    return Examples(features, np.log(weights, dtype=np.float32))


def _sample(size: int, random: np.random.Generator) -> tuple[Array, Array]:
    """Samples places in a list, systematically. Returns them, and how many places each stands for.

    Early places are likelier, since their items are the hardest to tell from the chosen one.
    """
    chances = 1 / np.sqrt(np.arange(size) + 10)
    chances *= NEGATIVES / chances.sum()
    places = np.searchsorted(np.cumsum(chances)[:-1], random.random() + np.arange(NEGATIVES))
    return places, 1 / chances[places]
