"""Low-rank item vectors: the leading singular vectors of who touched what."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import iadd

import numpy as np
from numba import njit

from seqrank.core.engine import Engine
from seqrank.features.arrays import Array
from seqrank.features.timeline import Touches

DAMPING = 5.0  # added to every count: without it, tiny islands of users take all the leading directions
ROUNDS, DEGREE = 3, 4


def item_vectors(
    engine: Engine,
    touches: Callable[[int], Touches],
    shards: Sequence[int],
    cut: int,
    users: Array,
    rank: int,
) -> Array:
    """[items, rank], strongest direction first. `users` counts each item's touches before `cut`.

    Subspace iteration with a Chebyshev filter. The spectrum of a sparse log is nearly flat, and plain power
    steps would need several times as many passes to tell its directions apart.
    """
    weights = (users.astype(np.float32)[:, None] + np.float32(DAMPING)) ** -0.5

    def step(basis: Array) -> Array:
        # Whole numbers add up to the same whatever the shards. Each column gets all the bits that fit.
        scaled = basis * weights
        scale = (2.0**61 / (users.max() * np.maximum(np.abs(scaled).max(axis=0), 1e-12))).astype(np.float32)
        scaled *= scale
        image = engine.fold(partial(_through_shard, touches, cut, scaled), shards, iadd).astype(np.float32)
        image /= scale
        image *= weights
        return image

    vectors = np.zeros((len(users), rank), np.float32)
    if not len(users):
        return vectors
    basis = np.random.default_rng(0).standard_normal((len(users), min(rank, len(users))), np.float32)
    for left in range(ROUNDS, -1, -1):
        basis = _orthonormal(basis)
        image = step(basis)
        strengths, turn = np.linalg.eigh(basis.T @ image)
        basis, image = basis @ turn, image @ turn
        if left:
            # Damps everything below the weakest direction found so far, and amplifies what is above.
            centre = np.float32(max(strengths[0], 0.05 * strengths[-1], 1e-3) / 2)
            previous, basis = basis, image / centre - basis
            for _ in range(DEGREE - 1):
                previous, basis = basis, 2 * (step(basis) / centre - basis) - previous
    vectors[:, : image.shape[1]] = image[:, ::-1]
    return vectors


def _orthonormal(basis: Array) -> Array:
    """Through the Gram matrix, which for a tall basis is several times faster than QR."""
    wide = basis.astype(np.float64)
    squares, turn = np.linalg.eigh(wide.T @ wide)
    return (wide @ (turn / np.sqrt(np.maximum(squares, 1e-14 * squares[-1])))).astype(np.float32)


def _through_shard(touches: Callable[[int], Touches], cut: int, vectors: Array, shard: int) -> Array:
    own = touches(shard)
    return _through_users(own.offsets, own.item, own.time, cut, vectors)


@njit(cache=True, nogil=True)
def _through_users(offsets: Array, item: Array, time: Array, cut: int, vectors: Array) -> Array:
    """Each item's sum, over its users, of their damped mean vector."""
    width = vectors.shape[1]
    result = np.zeros(vectors.shape, np.int64)
    taste, whole = np.empty(width, np.float32), np.empty(width, np.int64)
    for user in range(len(offsets) - 1):
        start = stop = offsets[user]
        taste[:] = 0
        while stop < offsets[user + 1] and time[stop] < cut:
            row = vectors[item[stop]]
            for k in range(width):
                taste[k] += row[k]
            stop += 1
        share = np.float32(1 / (stop - start + DAMPING))
        for k in range(width if stop > start else 0):
            whole[k] = np.int64(taste[k] * share)
        for i in range(start, stop):
            sums = result[item[i]]
            for k in range(width):
                sums[k] += whole[k]
    return result
