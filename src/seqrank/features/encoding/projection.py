"""Reduces long vectors to a few coordinates."""

from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.documents import Record
from seqrank.features.data.arrays import Array


class Projection(Record):
    centre: list[float]  # [length]
    axes: list[list[float]]  # [length, dimensions], orthonormal
    samples: int = 0  # how many vectors it was fitted on

    @classmethod
    def principal(cls, sample: Array, dimensions: int) -> Self:
        """Fits the principal components of the sample's directions."""
        directions = unit_vectors(sample.astype(np.float64))
        centred = directions - (centre := directions.mean(axis=0))
        axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :dimensions]
        return cls(centre=centre.round(7).tolist(), axes=axes.round(7).tolist(), samples=len(sample))

    @classmethod
    def random(cls, length: int, dimensions: int) -> Self:
        """Returns fixed random axes. They are fitted on nothing, so they reveal nobody's vector."""
        axes = np.linalg.qr(np.random.default_rng(0).standard_normal((length, dimensions)))[0]
        return cls(centre=[0] * length, axes=axes.round(7).tolist())

    @cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.centre), np.array(self.axes)

    def coordinates(self, vectors: Array) -> Array:
        """[rows, length] -> [rows, dimensions + 1]: a unit direction, then the logarithm of 1 + the norm.

        It computes in double precision, so that a row's result does not depend on how many rows there are.
        """
        (centre, axes), vectors = self._arrays, vectors.astype(np.float64)
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
        directions = (vectors @ axes / np.maximum(norms, 1e-30) - centre @ axes) * (norms > 0)
        # A vector that equals the centre has no direction, only rounding errors.
        lengths = np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-3)
        return np.hstack([directions / lengths, np.log1p(norms)], dtype=np.float32)


def usable_vectors(column: pa.Array, length: int) -> tuple[Array, Array]:
    """Returns the rows that hold `length` finite numbers, not all zero, and those numbers as a matrix."""
    rows = np.flatnonzero(pc.list_value_length(column).fill_null(0).to_numpy() == length)
    whole = column if len(rows) == len(column) else column.take(rows)
    vectors = whole.flatten().to_numpy(zero_copy_only=False).reshape(len(rows), length)
    usable = np.isfinite(vectors).all(axis=1) & vectors.any(axis=1)
    return rows[usable], vectors[usable]


def unit_vectors(vectors: Array) -> Array:
    """Scales each row to unit length. A zero row stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))
