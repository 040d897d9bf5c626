"""The jagged layout on a CPU, where compiled loops stand in for its costliest chains of tensor operations."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from seqrank.features.data.arrays import Array, offsets_of
from seqrank.models.ops import numba_kernels
from seqrank.models.ops.gru_cpu import packed_gru
from seqrank.models.ops.jagged import JaggedOps

FUSED = {nn.ReLU: numba_kernels.RELU, nn.Sigmoid: numba_kernels.SIGMOID, nn.Tanh: numba_kernels.TANH}


class NumbaJaggedOps(JaggedOps):
    @cached_property
    def offsets(self) -> Array:
        return offsets_of(self.lengths.numpy())

    def products(self, candidates: Tensor, events: Tensor, dtype: torch.dtype) -> Tensor:
        return _Products.apply(self.offsets, candidates.float(), events.float(), dtype)

    def add_and_activate(
        self, pairs: Tensor | None, candidates: Tensor, events: Tensor, activation: nn.Module
    ) -> Tensor:
        if pairs is None:
            pairs = candidates.new_zeros(len(events), *candidates.shape[1:])
        kind = FUSED.get(type(activation), numba_kernels.LINEAR)
        bent = _AddAndActivate.apply(
            self.offsets, kind, pairs, candidates.to(pairs.dtype), events.to(pairs.dtype)
        )
        return activation(bent) if kind == numba_kernels.LINEAR else bent

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        return _WeightedSum.apply(self.offsets, weights.float(), values.float())

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        if isinstance(layer, nn.GRU):
            return packed_gru(layer, steps, self.lengths.numpy())
        return super().run_rnn(layer, steps)


def _arrays(*tensors: Tensor) -> list[Array]:
    plain = (each.detach().contiguous() for each in tensors)
    return [(each.view(torch.int16) if each.dtype == torch.bfloat16 else each).numpy() for each in plain]


def _for_pairs(offsets: Array, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A kernel fills all of it but the filler."""
    pairs = torch.empty(shape, dtype=dtype)
    pairs[offsets[-1] :] = 0
    return pairs


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, offsets: Array, candidates: Tensor, events: Tensor, dtype: torch.dtype
    ) -> Tensor:
        context.offsets = offsets
        context.save_for_backward(candidates, events)
        out = _for_pairs(offsets, (len(events), *candidates.shape[1:]), dtype)
        numba_kernels.products(offsets, *_arrays(candidates, events, out))
        return out

    @staticmethod
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        found = [torch.zeros(each.shape) for each in context.saved_tensors]
        numba_kernels.products_back(context.offsets, *_arrays(*context.saved_tensors, of_out, *found))
        return None, *found, None


class _AddAndActivate(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, offsets: Array, kind: int, pairs: Tensor, candidates: Tensor, events: Tensor
    ) -> Tensor:
        # The pairs are a linear layer's output, which nothing else reads. They are not marked as changed in
        # place, since they are a view and autograd would then copy their gradient twice.
        out = pairs.detach().contiguous()
        numba_kernels.add_and_activate(offsets, kind, *_arrays(candidates, events, out))
        context.offsets, context.kind, context.shapes = offsets, kind, (candidates.shape, events.shape)
        context.save_for_backward(out)
        return out

    @staticmethod
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        (out,) = context.saved_tensors
        found, of_pairs = (
            [*map(torch.zeros, context.shapes)],
            _for_pairs(context.offsets, out.shape, out.dtype),
        )
        numba_kernels.add_and_activate_backward(
            context.offsets, context.kind, *_arrays(out, of_out, *found, of_pairs)
        )
        return None, None, of_pairs, *found


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, offsets: Array, weights: Tensor, values: Tensor) -> Tensor:
        context.offsets = offsets
        context.save_for_backward(weights, values)
        out = torch.zeros(len(offsets) - 1, weights.shape[1], values.shape[1])
        numba_kernels.weighted_sum(offsets, *_arrays(weights, values, out))
        return out

    @staticmethod
    def backward(context: Any, of_out: Tensor) -> tuple[Tensor | None, ...]:
        found = [torch.zeros(each.shape) for each in context.saved_tensors]
        numba_kernels.weighted_sum_back(context.offsets, *_arrays(*context.saved_tensors, of_out, *found))
        return None, *found
