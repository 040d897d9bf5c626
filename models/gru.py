"""A GRU over packed sequences, with its backward pass written out.

On a CPU, PyTorch's own spends most of its time on a full-size gradient buffer for every step. Here a step
is a handful of small operations, and all that does not depend on the step before is done in bulk.
N events, H the hidden width.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


def packed_gru(layer: nn.RNNBase, steps: Tensor, running: list[int]) -> Tensor:  # [N, E] -> [N, H]
    """`running` is how many sequences reach each step, as in a `PackedSequence`."""
    of_input, of_state, input_bias, state_bias = layer.parameters()
    return _Recurrence.apply(nn.functional.linear(steps, of_input, input_bias), of_state, state_bias, running)


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, of_inputs: Tensor, weight: Tensor, bias: Tensor, running: list[int]) -> Tensor:
        width = weight.shape[1]
        gate_inputs, new_inputs = of_inputs.split([2 * width, width], dim=1)
        gates, recalled = gate_inputs + bias[: 2 * width], bias[2 * width :].repeat(len(of_inputs), 1)
        new, states = new_inputs.contiguous().clone(), torch.empty_like(recalled)
        to_gates, to_recalled = (part.t().contiguous() for part in weight.split([2 * width, width]))
        state, before = states.new_zeros(running[0], width), []
        columns = (gates, gates[:, :width], gates[:, width:], recalled, new, states)
        for gate, reset, update, recall, fresh, out in zip(
            *(each.split(running) for each in columns), strict=True
        ):
            before.append(state := state[: len(out)])
            gate.addmm_(state, to_gates).sigmoid_()
            fresh.addcmul_(reset, recall.addmm_(state, to_recalled)).tanh_()
            state = torch.lerp(fresh, state, update, out=out)
        context.save_for_backward(gates, recalled, new, torch.cat(before), weight)
        context.running = running
        return states

    @staticmethod
    def backward(context: Any, of_states: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        gates, recalled, new, before, weight = context.saved_tensors
        reset, update = gates.chunk(2, dim=1)
        # How a state changes with what went into the new value, and into each of the three hidden terms.
        by_new = (1 - update) * (1 - new * new)
        by_recalled = by_new * reset
        hidden = torch.stack(
            [by_recalled * recalled * (1 - reset), (before - new) * update * (1 - update), by_recalled], 1
        )
        total = of_states.clone(memory_format=torch.contiguous_format)
        steps = list(zip(*(each.split(context.running) for each in (total, hidden, update)), strict=True))
        for (later, terms, kept), (earlier, _, _) in pairwise(
            [*reversed(steps), (torch.zeros_like(steps[0][0]),) * 3]
        ):
            terms.mul_(later[:, None])
            earlier[: len(later)].addcmul_(later, kept).addmm_(terms.flatten(1), weight)
        hidden = hidden.flatten(1)
        of_inputs = torch.cat([hidden[:, : gates.shape[1]], total * by_new], dim=1)
        return of_inputs, hidden.t() @ before, hidden.sum(0), None
