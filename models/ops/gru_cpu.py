"""A GRU over jagged histories on a CPU, with its backward pass written out.

PyTorch's own spends most of its time on a full-size gradient buffer for every step. Here all that does not
depend on the step before is one product in bulk, and the rest is a compiled loop. Events are packed: all
first steps, then all second steps, with the longest history first. N events, H the hidden width.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqrank.features.data.arrays import Array, offsets_of, spans
from seqrank.models.ops.numba_kernels import F, kernel, sigmoid


def packed_gru(layer: nn.GRU, steps: Tensor, lengths: Array) -> Tensor:  # [N, E] -> [N, H]
    of_input, of_state, input_bias, state_bias = layer.parameters()
    step = spans(np.zeros_like(lengths), lengths)
    starts = offsets_of(np.bincount(step))
    rank = np.argsort(np.argsort(-lengths, kind="stable"))
    events = np.empty(len(step), np.int64)
    events[starts[step] + np.repeat(rank, lengths)] = np.arange(len(step))
    inputs = nn.functional.linear(steps, of_input, input_bias).float()
    return _Recurrence.apply(inputs, of_state, state_bias, starts, events)


class _Recurrence(torch.autograd.Function):
    """`starts` are the steps' offsets in the packed order, and `events` is the row of each packed place."""

    @staticmethod
    def forward(
        context: Any, inputs: Tensor, weight: Tensor, bias: Tensor, starts: Array, events: Array
    ) -> Tensor:
        states = torch.zeros(len(inputs), weight.shape[1])
        before, kept = (
            np.zeros((len(events), weight.shape[1]), F),
            np.empty((len(events), 4, weight.shape[1]), F),
        )
        given, turned, added = (each.detach().contiguous().numpy() for each in (inputs, weight.t(), bias))
        _forward(starts, events, given, turned, added, before, kept, states.numpy())
        context.save_for_backward(weight)
        context.arrays = starts, events, before, kept
        return states

    @staticmethod
    def backward(context: Any, of_states: Tensor) -> tuple[Tensor | None, ...]:
        (weight,), (starts, events, before, kept) = context.saved_tensors, context.arrays
        of_inputs, of_hidden = torch.zeros(len(of_states), len(weight)), torch.empty(len(events), len(weight))
        arrays = (each.detach().contiguous().numpy() for each in (weight, of_states, of_inputs, of_hidden))
        _backward(starts, events, before, kept, *arrays)
        return of_inputs, of_hidden.t() @ torch.from_numpy(before), of_hidden.sum(0), None, None


@kernel
def _forward(
    starts: Array,
    events: Array,
    inputs: Array,
    weight: Array,
    bias: Array,
    before: Array,
    kept: Array,
    states: Array,
) -> None:
    width = len(weight)
    for step in range(len(starts) - 1):
        first, stop = starts[step], starts[step + 1]
        going_on = starts[min(step + 2, len(starts) - 1)] - stop
        hidden = np.dot(before[first:stop], weight)
        for row in range(stop - first):
            at, event = first + row, events[first + row]
            for k in range(width):
                for_reset, for_update = hidden[row, k] + bias[k], hidden[row, width + k] + bias[width + k]
                kept[at, 0, k] = sigmoid(inputs[event, k] + for_reset)
                kept[at, 1, k] = sigmoid(inputs[event, width + k] + for_update)
            for k in range(width):
                kept[at, 2, k] = recalled = hidden[row, 2 * width + k] + bias[2 * width + k]
                new = F(2) * sigmoid(F(2) * (inputs[event, 2 * width + k] + kept[at, 0, k] * recalled)) - F(1)
                kept[at, 3, k], states[event, k] = new, new + kept[at, 1, k] * (before[at, k] - new)
            for k in range(width if row < going_on else 0):
                before[stop + row, k] = states[event, k]


@kernel
def _backward(
    starts: Array,
    events: Array,
    before: Array,
    kept: Array,
    weight: Array,
    of_states: Array,
    of_inputs: Array,
    of_hidden: Array,
) -> None:
    width = weight.shape[1]
    carried, of_new = np.zeros((starts[min(1, len(starts) - 1)], width), F), np.empty(width, F)
    for step in range(len(starts) - 2, -1, -1):
        first, stop = starts[step], starts[step + 1]
        for row in range(stop - first):
            at, event = first + row, events[first + row]
            # Several short loops: one that wrote to all these arrays would not be vectorised.
            for k in range(width):
                carried[row, k] += of_states[event, k]
                of_new[k] = (
                    carried[row, k] * (F(1) - kept[at, 1, k]) * (F(1) - kept[at, 3, k] * kept[at, 3, k])
                )
            for k in range(width):
                of_hidden[at, 2 * width + k] = of_new[k] * kept[at, 0, k]
                of_inputs[event, 2 * width + k] = of_new[k]
            for k in range(width):
                gate = of_new[k] * kept[at, 2, k] * kept[at, 0, k] * (F(1) - kept[at, 0, k])
                of_hidden[at, k] = of_inputs[event, k] = gate
            for k in range(width):
                carried[row, k] *= kept[at, 1, k]
            for k in range(width):
                gate = carried[row, k] * (before[at, k] - kept[at, 3, k]) * (F(1) - kept[at, 1, k])
                of_hidden[at, width + k] = of_inputs[event, width + k] = gate
        through = np.dot(of_hidden[first:stop], weight)
        for row in range(stop - first):
            for k in range(width):
                carried[row, k] += through[row, k]
