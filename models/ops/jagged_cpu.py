"""`JaggedOps` for a CPU, in which Numba kernels replace the costliest chains of tensor operations."""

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
        activated = _AddAndActivate.apply(
            self.offsets, kind, pairs, candidates.to(pairs.dtype), events.to(pairs.dtype)
        )
        return activation(activated) if kind == numba_kernels.LINEAR else activated

    def weighted_sum(self, weights: Tensor, values: Tensor) -> Tensor:
        return _WeightedSum.apply(self.offsets, weights.float(), values.float())

    def run_rnn(self, layer: nn.RNNBase, steps: Tensor) -> Tensor:
        if isinstance(layer, nn.GRU):
            return packed_gru(layer, steps, self.lengths.numpy())
        return super().run_rnn(layer, steps)


def _arrays(*tensors: Tensor) -> list[Array]:
    """Returns NumPy views of the tensors. NumPy has no bf16, so that is viewed as int16."""
    plain = (each.detach().contiguous() for each in tensors)
    return [(each.view(torch.int16) if each.dtype == torch.bfloat16 else each).numpy() for each in plain]


def _empty_pairs(offsets: Array, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Allocates a kernel's output. Only the padding rows are zeroed, since the kernel writes the rest."""
    pairs = torch.empty(shape, dtype=dtype)
    pairs[offsets[-1] :] = 0
    return pairs


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, offsets: Array, candidates: Tensor, events: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.offsets = offsets
        ctx.save_for_backward(candidates, events)
        out = _empty_pairs(offsets, (len(events), *candidates.shape[1:]), dtype)
        numba_kernels.products(offsets, *_arrays(candidates, events, out))
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grads = [torch.zeros(each.shape) for each in ctx.saved_tensors]
        numba_kernels.products_backward(ctx.offsets, *_arrays(*ctx.saved_tensors, grad_out, *grads))
        return None, *grads, None


class _AddAndActivate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, offsets: Array, kind: int, pairs: Tensor, candidates: Tensor, events: Tensor
    ) -> Tensor:
        # The pairs are a linear layer's output, which nothing else reads. They are not marked as changed in
        # place, since they are a view and autograd would then copy their gradient twice.
        out = pairs.detach().contiguous()
        numba_kernels.add_and_activate(offsets, kind, *_arrays(candidates, events, out))
        ctx.offsets, ctx.kind, ctx.shapes = offsets, kind, (candidates.shape, events.shape)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        (out,) = ctx.saved_tensors
        grads, grad_pairs = (
            [*map(torch.zeros, ctx.shapes)],
            _empty_pairs(ctx.offsets, out.shape, out.dtype),
        )
        numba_kernels.add_and_activate_backward(
            ctx.offsets, ctx.kind, *_arrays(out, grad_out, *grads, grad_pairs)
        )
        return None, None, grad_pairs, *grads


class _WeightedSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, offsets: Array, weights: Tensor, values: Tensor) -> Tensor:
        ctx.offsets = offsets
        ctx.save_for_backward(weights, values)
        out = torch.zeros(len(offsets) - 1, weights.shape[1], values.shape[1])
        numba_kernels.weighted_sum(offsets, *_arrays(weights, values, out))
        return out

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        grads = [torch.zeros(each.shape) for each in ctx.saved_tensors]
        numba_kernels.weighted_sum_backward(ctx.offsets, *_arrays(*ctx.saved_tensors, grad_out, *grads))
        return None, *grads
