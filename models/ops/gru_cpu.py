"""A GRU over jagged histories on a CPU, with a hand-written backward pass.

PyTorch's GRU spends most of its time allocating a full-size gradient buffer for every time step. Here the
input projection is one matrix product, and only the recurrence is a Numba loop.

Events are packed as in a `PackedSequence`: all first steps, then all second steps, with the longest history
first. N events, H the hidden width.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqrank.features.data.arrays import Array, offsets_of, spans
from seqrank.models.ops.numba_kernels import F, kernel, sigmoid


def packed_gru(layer: nn.GRU, steps: Tensor, lengths: Array) -> Tensor:  # [N, E] -> [N, H]
    """Runs the layer along each history, and returns its hidden state after every event."""
    input_weight, hidden_weight, input_bias, hidden_bias = layer.parameters()
    step = spans(np.zeros_like(lengths), lengths)
    starts = offsets_of(np.bincount(step))
    rank = np.argsort(np.argsort(-lengths, kind="stable"))
    events = np.empty(len(step), np.int64)
    events[starts[step] + np.repeat(rank, lengths)] = np.arange(len(step))
    inputs = nn.functional.linear(steps, input_weight, input_bias).float()
    return _Recurrence.apply(inputs, hidden_weight, hidden_bias, starts, events)


class _Recurrence(torch.autograd.Function):
    """The GRU's recurrence, on inputs that are already projected.

    `starts` has each time step's offset in the packed order. `events` maps a packed position to its event's
    row. `previous` is the hidden state before each step. `gates` keeps what the backward pass needs: the
    reset gate, the update gate, the hidden state's term of the new gate, and the new gate.
    """

    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, starts: Array, events: Array
    ) -> Tensor:
        states = torch.zeros(len(inputs), weight.shape[1])
        previous, gates = (
            np.zeros((len(events), weight.shape[1]), F),
            np.empty((len(events), 4, weight.shape[1]), F),
        )
        input_array, weight_array, bias_array = (
            each.detach().contiguous().numpy() for each in (inputs, weight.t(), bias)
        )
        _forward(starts, events, input_array, weight_array, bias_array, previous, gates, states.numpy())
        ctx.save_for_backward(weight)
        ctx.arrays = starts, events, previous, gates
        return states

    @staticmethod
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), (starts, events, previous, gates) = ctx.saved_tensors, ctx.arrays
        grad_inputs, grad_hidden = (
            torch.zeros(len(grad_states), len(weight)),
            torch.empty(len(events), len(weight)),
        )
        arrays = (
            each.detach().contiguous().numpy() for each in (weight, grad_states, grad_inputs, grad_hidden)
        )
        _backward(starts, events, previous, gates, *arrays)
        return grad_inputs, grad_hidden.t() @ torch.from_numpy(previous), grad_hidden.sum(0), None, None


@kernel
def _forward(
    starts: Array,
    events: Array,
    inputs: Array,
    weight: Array,
    bias: Array,
    previous: Array,
    gates: Array,
    states: Array,
) -> None:
    width = len(weight)
    for step in range(len(starts) - 1):
        first, stop = starts[step], starts[step + 1]
        continuing = starts[min(step + 2, len(starts) - 1)] - stop
        hidden = np.dot(previous[first:stop], weight)
        for row in range(stop - first):
            at, event = first + row, events[first + row]
            for k in range(width):
                hidden_reset, hidden_update = (
                    hidden[row, k] + bias[k],
                    hidden[row, width + k] + bias[width + k],
                )
                gates[at, 0, k] = sigmoid(inputs[event, k] + hidden_reset)
                gates[at, 1, k] = sigmoid(inputs[event, width + k] + hidden_update)
            for k in range(width):
                gates[at, 2, k] = hidden_new = hidden[row, 2 * width + k] + bias[2 * width + k]
                new = F(2) * sigmoid(
                    F(2) * (inputs[event, 2 * width + k] + gates[at, 0, k] * hidden_new)
                ) - F(1)
                gates[at, 3, k], states[event, k] = new, new + gates[at, 1, k] * (previous[at, k] - new)
            for k in range(width if row < continuing else 0):
                previous[stop + row, k] = states[event, k]


@kernel
def _backward(
    starts: Array,
    events: Array,
    previous: Array,
    gates: Array,
    weight: Array,
    grad_states: Array,
    grad_inputs: Array,
    grad_hidden: Array,
) -> None:
    width = weight.shape[1]
    grad_carry, grad_new = np.zeros((starts[min(1, len(starts) - 1)], width), F), np.empty(width, F)
    for step in range(len(starts) - 2, -1, -1):
        first, stop = starts[step], starts[step + 1]
        for row in range(stop - first):
            at, event = first + row, events[first + row]
            # Several short loops: one that wrote to all these arrays would not be vectorised.
            for k in range(width):
                grad_carry[row, k] += grad_states[event, k]
                grad_new[k] = (
                    grad_carry[row, k] * (F(1) - gates[at, 1, k]) * (F(1) - gates[at, 3, k] * gates[at, 3, k])
                )
            for k in range(width):
                grad_hidden[at, 2 * width + k] = grad_new[k] * gates[at, 0, k]
                grad_inputs[event, 2 * width + k] = grad_new[k]
            for k in range(width):
                grad_gate = grad_new[k] * gates[at, 2, k] * gates[at, 0, k] * (F(1) - gates[at, 0, k])
                grad_hidden[at, k] = grad_inputs[event, k] = grad_gate
            for k in range(width):
                grad_carry[row, k] *= gates[at, 1, k]
            for k in range(width):
                grad_gate = (
                    grad_carry[row, k] * (previous[at, k] - gates[at, 3, k]) * (F(1) - gates[at, 1, k])
                )
                grad_hidden[at, width + k] = grad_inputs[event, width + k] = grad_gate
        grad_previous = np.dot(grad_hidden[first:stop], weight)
        for row in range(stop - first):
            for k in range(width):
                grad_carry[row, k] += grad_previous[row, k]
