"""Communication between the processes that train one model under `torchrun`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, distributed

from seqrank.models.training.sparse_optimizer import SparseGrad


class ProcessGroup:
    """Collective operations, which every rank must call in the same order. By default, one process."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    @classmethod
    @contextmanager
    def from_environment(cls, device: torch.device) -> Iterator[Self]:
        """Joins the group that `torchrun` describes in the environment, if there is one."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        # Sizes are exchanged as CPU tensors over Gloo, so that reading one does not stall a GPU.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        yield cls(distributed.get_rank(), distributed.get_world_size())
        distributed.destroy_process_group()

    def gather[T](self, value: T) -> list[T]:
        """Returns every rank's value, in the order of the ranks."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def counts(self, *local: int) -> list[list[int]]:
        """Returns, for each argument, the list of its values on all ranks."""
        if self.size == 1:
            return [[each] for each in local]
        return self._all_gather(torch.tensor(local)).t().tolist()

    def broadcast(self, tensors: Sequence[Tensor]) -> None:
        """Overwrites the tensors with those of rank 0."""
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor.detach(), 0)

    def all_reduce_grads(self, weights: Sequence[Tensor]) -> None:
        """Gives each weight the sum of the ranks' gradients."""
        local = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        distributed.all_reduce(total := torch.nn.utils.parameters_to_vector(local))
        for weight, part in zip(weights, total.split([each.numel() for each in weights]), strict=True):
            weight.grad = part.view_as(weight)

    def all_gather_sparse_grads(self, grads: Sequence[SparseGrad]) -> list[SparseGrad]:
        """Returns each table's sparse gradients from all ranks. Only the rows in use are sent."""

        def concatenated(local: Tensor, counts: list[int]) -> Tensor:
            padded = local.new_zeros(max(*counts, 1), *local.shape[1:])
            padded[: len(local)] = local
            return torch.cat(
                [part[:count] for part, count in zip(self._all_gather(padded), counts, strict=True)]
            )

        sizes = self.counts(*(len(each.codes) for each in grads))
        return [
            SparseGrad(*(concatenated(part, counts) for part in each))
            for each, counts in zip(grads, sizes, strict=True)
        ]

    def _all_gather(self, local: Tensor) -> Tensor:
        gathered = local.new_empty(self.size, *local.shape)
        distributed.all_gather(list(gathered), local)
        return gathered
