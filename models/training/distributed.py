"""The processes that train one model together under `torchrun`. Outside it, a team of one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, distributed

from seqrank.models.training.sparse_optimizer import SparseGrad


class ProcessGroup:
    """Every rank must make the same calls in the same order."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    @classmethod
    @contextmanager
    def joined(cls, device: torch.device) -> Iterator[Self]:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        # Sizes travel between the hosts, so that no GPU has to stop for one to be read.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        yield cls(distributed.get_rank(), distributed.get_world_size())
        distributed.destroy_process_group()

    def gather[T](self, value: T) -> list[T]:
        """Each rank's value, in the order of the ranks."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def counts(self, *own: int) -> list[list[int]]:
        """Each of these numbers, as every rank has it."""
        if self.size == 1:
            return [[each] for each in own]
        return self._gathered(torch.tensor(own)).t().tolist()

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor.detach(), 0)

    def all_reduce_grads(self, weights: Sequence[Tensor]) -> None:
        """Gives each weight the sum of the ranks' gradients."""
        own = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        distributed.all_reduce(total := torch.nn.utils.parameters_to_vector(own))
        for weight, part in zip(weights, total.split([each.numel() for each in weights]), strict=True):
            weight.grad = part.view_as(weight)

    def pool(self, touched: Sequence[SparseGrad]) -> list[SparseGrad]:
        """For each table, the rows that any rank touched. Nothing else of a table ever travels."""

        def joined(own: Tensor, counts: list[int]) -> Tensor:
            room = own.new_zeros(max(*counts, 1), *own.shape[1:])
            room[: len(own)] = own
            return torch.cat([part[:count] for part, count in zip(self._gathered(room), counts, strict=True)])

        sizes = self.counts(*(len(each.codes) for each in touched))
        return [
            SparseGrad(*(joined(part, counts) for part in each))
            for each, counts in zip(touched, sizes, strict=True)
        ]

    def _gathered(self, own: Tensor) -> Tensor:
        every = own.new_empty(self.size, *own.shape)
        distributed.all_gather(list(every), own)
        return every
