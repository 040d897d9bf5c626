"""Numba kernels for work on pairs of an event and a candidate. Each makes one pass over memory.

Arrays are fp32, or bf16 viewed as int16, and sums are accumulated in fp32. Request r has the events from
`offsets[r]` to `offsets[r + 1]`. R requests, N events, C candidates a request, E and H widths.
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


def _to_float32(entry: Any) -> Any:
    """Converts an array's entry to fp32. It can be called only from compiled code."""


def _from_float32(array: Array, value: Any) -> Any:
    """Converts an fp32 value to the array's type. It can be called only from compiled code."""


@overload(_to_float32, strict=False)
def _to_float32_compiled(entry: Any) -> Callable[..., Any]:
    if entry == types.float32:
        return lambda entry: entry
    return lambda entry: np.int32(np.int32(entry) << 16).view(np.float32)


@overload(_from_float32, strict=False)
def _from_float32_compiled(array: Any, value: Any) -> Callable[..., Any]:
    if array.dtype == types.float32:
        return lambda array, value: value
    return lambda array, value: np.int16(np.int32(F(value).view(np.int32) + 0x8000) >> 16)


@_scalar
def sigmoid(x: Any) -> Any:
    """The sigmoid to fp32 precision, by a polynomial. A call to `exp` would prevent vectorisation."""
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
def _derivative(kind: int, activated: Any) -> Any:
    """Returns the activation's derivative, given its output."""
    if kind == SIGMOID:
        return activated * (F(1) - activated)
    if kind == TANH:
        return F(1) - activated * activated
    return F(0) if kind == RELU and activated <= F(0) else F(1)


@kernel
def products(offsets: Array, candidates: Array, events: Array, out: Array) -> None:
    """Multiplies each event by its request's candidates: [R, C, E], [N, E] -> [N, C, E]."""
    for r in range(len(candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(out.shape[1]):
                for k in range(out.shape[2]):
                    out[n, c, k] = _from_float32(out, candidates[r, c, k] * events[n, k])


@kernel
def products_backward(
    offsets: Array,
    candidates: Array,
    events: Array,
    grad_out: Array,
    grad_candidates: Array,
    grad_events: Array,
) -> None:
    for r in range(len(candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(grad_out.shape[1]):
                for k in range(grad_out.shape[2]):
                    gradient = _to_float32(grad_out[n, c, k])
                    grad_candidates[r, c, k] += gradient * events[n, k]
                    grad_events[n, k] += gradient * candidates[r, c, k]


@kernel
def add_and_activate(offsets: Array, kind: int, candidates: Array, events: Array, pairs: Array) -> None:
    """Adds [R, C, H] and [N, H] to the pairs [N, C, H], and activates them, in place."""
    for r in range(len(candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(pairs.shape[1]):
                for k in range(pairs.shape[2]):
                    total = (
                        _to_float32(pairs[n, c, k])
                        + _to_float32(candidates[r, c, k])
                        + _to_float32(events[n, k])
                    )
                    pairs[n, c, k] = _from_float32(pairs, _activate(kind, total))


@kernel
def add_and_activate_backward(
    offsets: Array,
    kind: int,
    out: Array,
    grad_out: Array,
    grad_candidates: Array,
    grad_events: Array,
    grad_pairs: Array,
) -> None:
    for r in range(len(grad_candidates)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(out.shape[1]):
                for k in range(out.shape[2]):
                    gradient = _to_float32(grad_out[n, c, k]) * _derivative(kind, _to_float32(out[n, c, k]))
                    grad_pairs[n, c, k] = _from_float32(grad_pairs, gradient)
                    grad_candidates[r, c, k] += gradient
                    grad_events[n, k] += gradient


@kernel
def weighted_sum(offsets: Array, weights: Array, values: Array, out: Array) -> None:
    """Sums each request's values with each candidate's weights: [N, C], [N, E] -> [R, C, E]."""
    for r in range(len(out)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(out.shape[1]):
                weight = weights[n, c]
                for k in range(out.shape[2]):
                    out[r, c, k] += weight * values[n, k]


@kernel
def weighted_sum_backward(
    offsets: Array, weights: Array, values: Array, grad_out: Array, grad_weights: Array, grad_values: Array
) -> None:
    for r in range(len(grad_out)):
        for n in range(offsets[r], offsets[r + 1]):
            for c in range(grad_out.shape[1]):
                weight, total = weights[n, c], F(0)
                for k in range(grad_out.shape[2]):
                    total += grad_out[r, c, k] * values[n, k]
                    grad_values[n, k] += grad_out[r, c, k] * weight
                grad_weights[n, c] = total
