"""Word2vec (skip-gram with negative sampling) over users' event sequences, to initialise embeddings."""

import numpy as np
from numba import njit

from seqrank.core.clock import SECOND
from seqrank.features.data.arrays import Array, offsets_of
from seqrank.features.encoding.vocabulary import BEHAVIOR, ITEM_ID
from seqrank.features.offline.dataset import Dataset
from seqrank.features.signals import assemble

WINDOW, NEGATIVES, PASSES, RATE = 5, 5, 3, 0.05


def training_sequences(dataset: Dataset) -> tuple[Array, Array, dict[int, Array]]:
    """Returns each user's offsets, item codes and action codes, before the validation window."""
    timeline, cut = dataset.timeline, dataset.windows.validation_from
    events, earlier = timeline.events, (timeline.events.time < cut) & (timeline.events.own_item >= 0)
    items = dataset.vocabulary.codes(ITEM_ID, timeline.items.ids["id"].to_pylist())
    behaviors = dataset.vocabulary.codes(BEHAVIOR, timeline.behaviors["name"].to_pylist())
    dwell = events.dwell[earlier]
    actions = {
        assemble.BEHAVIOR: behaviors[events.behavior[earlier]],
        assemble.DWELL: assemble.dwell_codes(
            dataset.contract, dwell, dwell * SECOND < cut - events.time[earlier]
        ),
    }
    return offsets_of(np.bincount(events.users()[earlier])), items[events.item[earlier]], actions


def skip_gram(offsets: Array, tokens: Array, size: int, width: int, seed: int) -> Array:
    random = np.random.default_rng(seed)
    vectors = (random.random((size, width), np.float32) - 0.5) / width
    odds = np.bincount(tokens, minlength=size) ** 0.75
    noise = random.choice(size, 1 << 20, p=odds / odds.sum())
    _train(offsets, tokens, noise, vectors, np.zeros_like(vectors))
    return vectors


@njit(cache=True, nogil=True, fastmath=True)
def _train(offsets: Array, tokens: Array, noise: Array, vectors: Array, contexts: Array) -> None:
    width, drawn, done = vectors.shape[1], 0, 0
    change = np.zeros(width, np.float32)
    for _ in range(PASSES):
        for user in range(len(offsets) - 1):
            for i in range(offsets[user], offsets[user + 1]):
                rate, done = RATE * (1 - done / (PASSES * len(tokens))), done + 1
                vector = vectors[tokens[i]]
                for j in range(max(i - WINDOW, offsets[user]), min(i + WINDOW + 1, offsets[user + 1])):
                    if j == i:
                        continue
                    change[:] = 0
                    for sample in range(1 + NEGATIVES):
                        drawn = (drawn + 1) % len(noise)
                        context = contexts[noise[drawn] if sample else tokens[j]]
                        dot = np.float32(0)
                        for k in range(width):
                            dot += vector[k] * context[k]
                        step = np.float32(
                            rate * ((sample == 0) - 1 / (1 + np.exp(-min(max(float(dot), -20.0), 20.0))))
                        )
                        for k in range(width):
                            change[k] += step * context[k]
                            context[k] += step * vector[k]
                    vector += change
