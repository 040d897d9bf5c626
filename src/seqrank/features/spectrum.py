"""Low-rank item vectors: the leading singular vectors of who touched what."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
from numba import njit

from seqrank.core.engine import Engine
from seqrank.features.arrays import Array
from seqrank.features.timeline import Touches

DAMPING = 5.0  # added to every count: without it, tiny islands of users take all the leading directions
ROUNDS, DEGREE = 3, 4

# It yields vectors, and is sent each item's sum of them through its users.
Search = Generator[Array, Array, None]


def item_vectors(
    engine: Engine,
    touches: Callable[[int], Touches],
    shards: Sequence[int],
    users: Mapping[int, Array],
    rank: int,
) -> dict[int, Array]:
    """For each cut, [items, rank], strongest direction first. `users` counts each item's touches before it.

    The cuts share their passes over the shards.
    """
    found = {cut: np.zeros((len(counts), rank), np.float32) for cut, counts in users.items()}
    searches = {cut: _search(counts, found[cut]) for cut, counts in users.items() if len(counts)}
    asked = {cut: next(search) for cut, search in searches.items()}
    while asked:
        sums = engine.fold(partial(_through_shard, touches, asked), shards, _add)
        asked = {}
        for cut, search in searches.items():
            with suppress(StopIteration):
                asked[cut] = search.send(sums.pop(cut))
    return found


def _search(users: Array, vectors: Array) -> Search:
    """Fills `vectors`, by subspace iteration with a Chebyshev filter.

    The spectrum of a sparse log is nearly flat, and plain power steps would need several times as many passes
    to tell its directions apart.
    """
    weights = (users.astype(np.float32)[:, None] + np.float32(DAMPING)) ** -0.5

    def step(basis: Array) -> Generator[Array, Array, Array]:
        # Whole numbers add up to the same whatever the shards. Each column gets all the bits that fit.
        scaled = np.multiply(basis, weights, out=_aligned(basis.shape, np.float32))
        largest = np.maximum(np.abs(scaled).max(axis=0), 1e-12)
        scale = (2.0**61 / (users.max() * largest)).astype(np.float32)
        scaled *= scale
        image = (yield scaled).astype(np.float32)
        image /= scale
        image *= weights
        return image

    basis = np.random.default_rng(0).standard_normal((len(users), min(vectors.shape)), np.float32)
    for left in range(ROUNDS, -1, -1):
        basis = _orthonormal(basis)
        image = yield from step(basis)
        strengths, turn = np.linalg.eigh(basis.T @ image)
        basis, image = basis @ turn, image @ turn
        if left:
            # Damps everything below the weakest direction found so far, and amplifies what is above.
            centre = np.float32(max(strengths[0], 0.05 * strengths[-1], 1e-3) / 2)
            previous, basis = basis, image / centre - basis
            for _ in range(DEGREE - 1):
                previous, basis = basis, 2 * ((yield from step(basis)) / centre - basis) - previous
    vectors[:, : image.shape[1]] = image[:, ::-1]


def _orthonormal(basis: Array) -> Array:
    """Through the Gram matrix, which for a tall basis is several times faster than QR."""
    wide = basis.astype(np.float64)
    squares, turn = np.linalg.eigh(wide.T @ wide)
    return (wide @ (turn / np.sqrt(np.maximum(squares, 1e-14 * squares[-1])))).astype(np.float32)


def _aligned(shape: tuple[int, ...], kind: type) -> Array:
    """Arrow's memory starts on a cache line and NumPy's does not, which slows a pass by a sixth."""
    return np.frombuffer(pa.allocate_buffer(math.prod(shape) * np.dtype(kind).itemsize), kind).reshape(shape)


def _through_shard(
    touches: Callable[[int], Touches], asked: dict[int, Array], shard: int
) -> dict[int, Array]:
    own, sums = touches(shard), {cut: _aligned(vectors.shape, np.int64) for cut, vectors in asked.items()}
    for cut, vectors in asked.items():
        sums[cut].fill(0)
        _through_users(own.offsets, own.item, own.time, cut, vectors, sums[cut])
    return sums


def _add(ours: dict[int, Array], theirs: dict[int, Array]) -> dict[int, Array]:
    for cut, sums in theirs.items():
        ours[cut] += sums
    return ours


@njit(cache=True, nogil=True)
def _through_users(offsets: Array, item: Array, time: Array, cut: int, vectors: Array, sums: Array) -> None:
    """Adds to each item, for each of its users, their damped mean vector."""
    width = vectors.shape[1]
    taste, whole = np.empty(width, np.float32), np.empty(width, np.int64)
    for user in range(len(offsets) - 1):
        start = stop = offsets[user]
        while stop < offsets[user + 1] and time[stop] < cut:
            stop += 1
        if stop == start:
            continue
        taste[:] = 0
        for i in range(start, stop):
            row = np.uint32(item[i])
            for k in range(width):
                taste[k] += vectors[row, k]
        share = np.float32(1 / (stop - start + DAMPING))
        for k in range(width):
            whole[k] = np.int64(taste[k] * share)
        for i in range(start, stop):
            row = np.uint32(item[i])
            for k in range(width):
                sums[row, k] += whole[k]
