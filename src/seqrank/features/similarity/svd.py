"""Item vectors from a truncated SVD of the normalised user-item interaction matrix A."""

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from seqrank.core.executor import Executor
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import FirstInteractions

DAMPING = (
    5.0  # added to every count: without it, tiny disconnected groups of users take all the leading directions
)
ROUNDS, DEGREE = 3, 4
LINE, AHEAD = 64, 8  # bytes in a cache line, and how many interactions ahead to prefetch

# An eigensolver as a generator: it yields vectors V, and is sent the product AᵀAV.
Solver = Generator[Array, Array]


def item_vectors(
    executor: Executor,
    interactions: Callable[[int], FirstInteractions],
    shards: Sequence[int],
    users: Mapping[int, Array],
    rank: int,
) -> dict[int, Array]:
    """Returns [items, rank] vectors for each cut, with the largest singular value first.

    `users` counts each item's users before each cut. The cuts share their passes over the shards.
    """
    found = {cut: np.zeros((len(counts), rank), np.float32) for cut, counts in users.items()}
    solvers = {cut: _solve(counts, found[cut]) for cut, counts in users.items() if len(counts)}
    pending = {cut: next(solver) for cut, solver in solvers.items()}
    while pending:
        sums = executor.map_reduce(partial(_multiply_shard, interactions, pending), shards, _add)
        pending = {}
        for cut, solver in solvers.items():
            with suppress(StopIteration):
                pending[cut] = solver.send(sums.pop(cut))
    return found


def _solve(users: Array, vectors: Array) -> Solver:
    """Fills `vectors`, by subspace iteration with a Chebyshev filter.

    The spectrum of a sparse log is nearly flat, and plain power steps would need several times as many passes
    to tell its directions apart.
    """
    weights = (users.astype(np.float32)[:, None] + np.float32(DAMPING)) ** -0.5

    def step(basis: Array) -> Generator[Array, Array, Array]:
        # Fixed-point sums do not depend on the sharding. Each column is scaled to use all of the 64 bits.
        scaled = np.multiply(basis, weights, out=_aligned(basis.shape, np.float32))
        largest = np.maximum(np.abs(scaled).max(axis=0), 1e-12)
        scale = (2.0**61 / (users.max() * largest)).astype(np.float32)
        scaled *= scale
        image = (yield scaled).astype(np.float32)
        image /= scale
        image *= weights
        return image

    basis: Array = np.random.default_rng(0).standard_normal((len(users), min(vectors.shape)), np.float32)
    for left in range(ROUNDS, -1, -1):
        basis = _orthonormal(basis)
        image = yield from step(basis)
        eigenvalues, rotation = np.linalg.eigh(basis.T @ image)
        basis, image = basis @ rotation, image @ rotation
        if left:
            # Damps everything below the weakest direction found so far, and amplifies what is above.
            centre = np.float32(max(eigenvalues[0], 0.05 * eigenvalues[-1], 1e-3) / 2)
            previous, basis = basis, image / centre - basis
            for _ in range(DEGREE - 1):
                previous, basis = basis, 2 * ((yield from step(basis)) / centre - basis) - previous
    vectors[:, : image.shape[1]] = image[:, ::-1]


def _orthonormal(basis: Array) -> Array:
    """Orthonormalises the columns through their Gram matrix, which for a tall basis is faster than QR."""
    wide = basis.astype(np.float64)
    squares, rotation = np.linalg.eigh(wide.T @ wide)
    return (wide @ (rotation / np.sqrt(np.maximum(squares, 1e-14 * squares[-1])))).astype(np.float32)


def _aligned(shape: tuple[int, ...], kind: type) -> Array:
    """Returns zeros that start on a cache line. NumPy's own do not, which slows a pass by a sixth."""
    size = math.prod(shape) * np.dtype(kind).itemsize
    buffer = np.zeros(size + LINE, np.uint8)
    return buffer[-buffer.ctypes.data % LINE :][:size].view(kind).reshape(shape)


def _prefetching(typing: Any, address: Any) -> Any:
    """Starts loading a cache line. A pass otherwise spends half of its time waiting for rows."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        reading, kept_close, data = number(0), number(2), number(1)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), reading, kept_close, data])

    return types.void(address), emit


_prefetch: Any = intrinsic(_prefetching)


def _multiply_shard(
    interactions: Callable[[int], FirstInteractions], pending: dict[int, Array], shard: int
) -> dict[int, Array]:
    own, sums = (
        interactions(shard),
        {cut: _aligned(vectors.shape, np.int64) for cut, vectors in pending.items()},
    )
    for cut, vectors in pending.items():
        _multiply(own.offsets, own.item, own.time, cut, vectors, sums[cut])
    return sums


def _add(ours: dict[int, Array], theirs: dict[int, Array]) -> dict[int, Array]:
    for cut, sums in theirs.items():
        ours[cut] += sums
    return ours


@njit(cache=True, nogil=True)
def _multiply(offsets: Array, item: Array, time: Array, cut: int, vectors: Array, sums: Array) -> None:
    """Adds AᵀA x `vectors` to `sums`: each item gets the damped mean vector of each of its users."""
    width = vectors.shape[1]
    user_vector, fixed_point = np.empty(width, np.float32), np.empty(width, np.int64)
    for user in range(len(offsets) - 1):
        start = stop = offsets[user]
        while stop < offsets[user + 1] and time[stop] < cut:
            stop += 1
        if stop == start:
            continue
        user_vector[:] = 0
        for i in range(start, stop):
            row, upcoming = np.uint32(item[i]), item[min(i + AHEAD, len(item) - 1)]
            for byte in range(0, 4 * width, LINE):
                _prefetch(np.int64(vectors.ctypes.data) + 4 * width * upcoming + byte)
            for byte in range(0, 8 * width, LINE):
                _prefetch(np.int64(sums.ctypes.data) + 8 * width * item[i] + byte)
            for k in range(width):
                user_vector[k] += vectors[row, k]
        share = np.float32(1 / (stop - start + DAMPING))
        for k in range(width):
            fixed_point[k] = np.int64(user_vector[k] * share)
        for i in range(start, stop):
            row = np.uint32(item[i])
            for k in range(width):
                sums[row, k] += fixed_point[k]
