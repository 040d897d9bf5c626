"""The jagged layout's work on pairs of an event and a candidate, as single passes over memory.

Arrays are fp32, or bf16 seen as int16, and sums are kept in fp32. Request r owns the events from
`offsets[r]` to `offsets[r + 1]`. A name that ends in `_back` is a gradient: `of_x` is that of `x`.
R requests, N events, C candidates a request, E and H widths.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from seqrank.features.data.arrays import Array

LINEAR, RELU, SIGMOID, TANH = range(4)
F = np.float32
LOG2_E = F(1 / np.log(2))
kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_scalar = njit(fastmath=True, error_model="numpy", forceinline=True)


def _read(entry: Any) -> Any:
    """An array's entry as fp32. Like `_like`, it exists only in compiled code."""


def _like(array: Array, value: Any) -> Any:
    """An fp32 as an entry of the array."""


@overload(_read, strict=False)
def _read_compiled(entry: Any) -> Callable[..., Any]:
    if entry == types.float32:
        return lambda entry: entry
    return lambda entry: np.int32(np.int32(entry) << 16).view(np.float32)


@overload(_like, strict=False)
def _like_compiled(array: Any, value: Any) -> Callable[..., Any]:
    if array.dtype == types.float32:
        return lambda array, value: value
    return lambda array, value: np.int16(np.int32(F(value).view(np.int32) + 0x8000) >> 16)


@_scalar
def sigmoid(x: Any) -> Any:
    """Right to fp32's precision. A call to the C library's `exp` would keep the loops from vectorising."""
    power = min(max(x * -LOG2_E, F(-60)), F(60))
    exponent = np.int32(power + F(127.5))  # of the nearest power of two, as an fp32 stores it
    y = (power - F(np.int32(exponent - 127))) / LOG2_E
    series = F(1 / 6) + y * (F(1 / 24) + y * (F(1 / 120) + y * F(1 / 720)))
    series = F(1) + y * (F(1) + y * (F(0.5) + y * series))
    return F(1) / (F(1) + series * np.int32(exponent << 23).view(np.float32))


@_scalar
def _activate(kind: int, x: Any) -> Any:
    if kind == SIGMOID:
        return sigmoid(x)
    if kind == TANH:
        return F(2) * sigmoid(F(2) * x) - F(1)
    return max(x, F(0)) if kind == RELU else x


@_scalar
def _slope(kind: int, activated: Any) -> Any:
    if kind == SIGMOID:
        return activated * (F(1) - activated)
    if kind == TANH:
        return F(1) - activated * activated
    return F(0) if kind == RELU and activated <= F(0) else F(1)


@kernel
def products(offsets: Array, candidates: Array, events: Array, out: Array) -> None:
    """[R, C, E], [N, E] -> [N, C, E]"""
    for r in range(len(candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(out.shape[1]):
                for k in range(out.shape[2]):
                    out[n, c, k] = _like(out, candidates[r, c, k] * events[n, k])


@kernel
def products_back(
    offsets: Array, candidates: Array, events: Array, of_out: Array, of_candidates: Array, of_events: Array
) -> None:
    for r in range(len(candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(of_out.shape[1]):
                for k in range(of_out.shape[2]):
                    gradient = _read(of_out[n, c, k])
                    of_candidates[r, c, k] += gradient * events[n, k]
                    of_events[n, k] += gradient * candidates[r, c, k]


@kernel
def add_and_activate(offsets: Array, kind: int, candidates: Array, events: Array, pairs: Array) -> None:
    """Adds [R, C, H] and [N, H] to the pairs [N, C, H], and activates them, in place."""
    for r in range(len(candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(pairs.shape[1]):
                for k in range(pairs.shape[2]):
                    total = _read(pairs[n, c, k]) + _read(candidates[r, c, k]) + _read(events[n, k])
                    pairs[n, c, k] = _like(pairs, _activate(kind, total))


@kernel
def add_and_activate_backward(
    offsets: Array,
    kind: int,
    out: Array,
    of_out: Array,
    of_candidates: Array,
    of_events: Array,
    of_pairs: Array,
) -> None:
    for r in range(len(of_candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(out.shape[1]):
                for k in range(out.shape[2]):
                    gradient = _read(of_out[n, c, k]) * _slope(kind, _read(out[n, c, k]))
                    of_pairs[n, c, k] = _like(of_pairs, gradient)
                    of_candidates[r, c, k] += gradient
                    of_events[n, k] += gradient


@kernel
def weighted_sum(offsets: Array, weights: Array, values: Array, out: Array) -> None:
    """[N, C], [N, E] -> [R, C, E]"""
    for r in range(len(out)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(out.shape[1]):
                weight = weights[n, c]
                for k in range(out.shape[2]):
                    out[r, c, k] += weight * values[n, k]


@kernel
def weighted_sum_back(
    offsets: Array, weights: Array, values: Array, of_out: Array, of_weights: Array, of_values: Array
) -> None:
    for r in range(len(of_out)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(of_out.shape[1]):
                weight, total = weights[n, c], F(0)
                for k in range(of_out.shape[2]):
                    total += of_out[r, c, k] * values[n, k]
                    of_values[n, k] += of_out[r, c, k] * weight
                of_weights[n, c] = total
