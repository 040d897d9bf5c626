"""Plain PyTorch, NumPy, SciPy and pandas equivalents of the fast paths.

Each has the signature of the function or method that it replaces.
"""

from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
import torch
from numba import njit
from scipy import sparse
from torch import Tensor, nn

from seqrank.features.data import arrays, shuffle
from seqrank.features.data.arrays import Array, offsets_of
from seqrank.features.similarity import covisitation
from seqrank.features.similarity.covisitation import Covisits, Neighbours
from seqrank.models.layers.blocks import AttentionBias, FourWayJoin
from seqrank.models.ops.jagged import SequenceOps
from seqrank.models.training.sparse_optimizer import SparseGrad, SparseOptimizer


def concatenated_join(
    join: FourWayJoin,
    layout: SequenceOps,
    queries: Tensor,
    events: Tensor,
    bias: AttentionBias,
    activation: nn.Module,
) -> Tensor:
    query, event = torch.broadcast_tensors(layout.broadcast_to_events(queries), events[:, None])
    hidden = join.linear(torch.cat([query, event, query - event, query * event], dim=2))
    hidden = hidden if bias.events is None else hidden + bias.events[:, None]
    return activation(hidden if bias.pairs is None else hidden + bias.pairs)


def torch_adagrad_step(optimizer: SparseOptimizer, grad: SparseGrad) -> None:
    """Updates the table with PyTorch's Adagrad, on a sparse gradient."""
    weight, attributes = optimizer.table.weight, vars(optimizer)
    if "adagrad" not in attributes:
        attributes["adagrad"] = torch.optim.Adagrad([weight], lr=optimizer.config.table_learning_rate)
    with torch.sparse.check_sparse_tensor_invariants(enable=False):
        weight.grad = torch.sparse_coo_tensor(grad.codes[None], grad.gradient, weight.shape)
        attributes["adagrad"].step()


def grouped(group: Array, groups: int) -> tuple[Array, Array]:
    kept = np.flatnonzero(group >= 0).astype(np.int32)
    return kept[np.argsort(group[kept], kind="stable")], offsets_of(
        np.bincount(group[kept], minlength=groups)
    )


def ordered(time: Array, key: Array) -> Array:
    return np.lexsort((key, time))


def count_covisits(job: Covisits, users: Array, part: int) -> None:
    """Sums the pairs' weights in a SciPy sparse matrix, and sorts each row for its top neighbours."""
    item, since = shuffle.receive(job.scratch / "sequences", part, covisitation.SEQUENCE_COLUMNS).values()
    (start, stop), sequence = job.bounds[part : part + 2], np.cumsum(item < 0)
    damping = (users + covisitation.SHRINK) ** -0.5
    for name, window, power, directions in (
        ("covisited", job.config.window, -0.5, (1, -1)),
        ("next_items", covisitation.FOLLOW_WINDOW, -2.0, (1,)),
    ):
        pairs = []
        for distance in range(1, window + 1):
            left = np.flatnonzero((sequence[:-distance] == sequence[distance:]) & (item[:-distance] >= 0))
            pairs += [np.stack([left, left + distance])[::direction] for direction in directions]
        both = np.hstack(pairs)
        a, b = both[:, (start <= item[both[0]]) & (item[both[0]] < stop)]
        first_cut, weight = np.maximum(since[a], since[b]), np.abs(a - b) ** power
        total = sparse.csr_array((stop - start, users.shape[1]))
        for number, cut in enumerate(job.cuts):
            new = first_cut == number
            total += sparse.csr_array((weight[new], (item[a[new]] - start, item[b[new]])), total.shape)
            lengths = np.diff(total.indptr)
            row = np.repeat(np.arange(len(lengths)), lengths)
            score = total.data * damping[number, start + row] * damping[number, total.indices]
            top = np.lexsort((-score, row))[np.arange(len(row)) - total.indptr[row] < job.config.neighbours]
            offsets = offsets_of(np.minimum(lengths, job.config.neighbours))
            found = Neighbours(offsets, total.indices[top].astype(np.int32), score[top].astype(np.float32))
            arrays.store(found, job.scratch / f"{name}-{cut}-{part}")


def without_prefetch(kernel: Any) -> Any:
    """Returns the SVD's product kernel, compiled with a prefetch that does nothing."""
    names = kernel.py_func.__globals__ | {"_prefetch": njit(lambda address: None)}
    return njit(nogil=True)(FunctionType(kernel.py_func.__code__, names))


def pandas_aucs(groups: Array, users: Array, positive: Array, scores: Array) -> tuple[Array, Array, int]:
    """Computes each group's AUC from the sum of its positives' ranks."""
    ranks = pd.Series(scores).groupby(groups).rank().to_numpy()
    rows, positives = np.bincount(groups), np.bincount(groups, positive)
    pairs = positives * (rows - positives)
    aucs = (np.bincount(groups, ranks * positive) - positives * (positives + 1) / 2) / np.maximum(pairs, 1)
    left_out = int(((pairs == 0) & (rows > 0)).sum())
    return np.bincount(users, aucs[groups]), np.bincount(users, pairs[groups] > 0), left_out


def numpy_pivots(residuals: Array, bottom: Array, resamples: int) -> Array:
    random, pivots = np.random.default_rng(0), np.empty(resamples)
    for each in range(resamples):
        drawn = random.integers(len(bottom), size=len(bottom))
        top, weights = residuals[drawn], bottom[drawn]
        centred = top - top.sum() / (weights.sum() or np.inf) * weights
        pivots[each] = top.sum() / np.sqrt(max(centred @ centred, 1e-24))
    return pivots
