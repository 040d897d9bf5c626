"""One step of training: the losses, the optimisers and the running average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from seqrank.models.layers.blocks import BatchNorm
from seqrank.models.layers.embeddings import tables_of
from seqrank.models.network import Head, Network
from seqrank.models.training.cuda_graphs import CudaGraphs
from seqrank.models.training.dataloader import TrainBatch
from seqrank.models.training.distributed import ProcessGroup
from seqrank.models.training.sparse_optimizer import SparseOptimizer

POSITIONS = 64


class TrainStep:
    """Holds a network's optimisers, and updates its weights from one batch at a time."""

    def __init__(
        self, network: Network[Any], bf16: bool, group: ProcessGroup | None = None, graphs: bool = False
    ) -> None:
        self.network, self.bf16, self.group, config = network, bf16, group or ProcessGroup(), network.config
        self.tables = [SparseOptimizer(table, config) for table in tables_of(network) if table.sparse]
        rows = {id(each.table.weight) for each in self.tables}
        self.dense: list[Tensor] = [weight for weight in network.parameters() if id(weight) not in rows]
        # Position bias and slate-size bias are learnt here and never served. Otherwise their effect would
        # be credited to the items that are usually shown at the top or in short lists.
        self.exposure_bias = nn.Parameter(network.intercept.new_zeros(POSITIONS + 2))
        heads = (each for each in network.modules() if isinstance(each, Head))
        self._candidate_norms = [
            each for head in heads for each in head.modules() if isinstance(each, BatchNorm)
        ]
        self._pair_norms = [
            each
            for each in network.modules()
            if isinstance(each, BatchNorm) and each not in self._candidate_norms
        ]
        # Padding events would count in these batch statistics, and CUDA graphs need padding to repeat shapes.
        can_pad = not self._pair_norms
        graphs = graphs and can_pad and self.group.size == 1 and network.intercept.is_cuda
        self.multiple = 1024 if graphs else 128 if bf16 and can_pad else 1
        self._graphs = CudaGraphs(self.update) if graphs else None
        groups: list[dict[str, Any]] = [{"params": self.dense}, {"params": [self.exposure_bias], "lr": 0.02}]
        self.optimizer = torch.optim.Adam(groups, lr=config.learning_rate, fused=True, capturable=graphs)
        self.average = [weight.detach().clone() for weight in self.dense]
        self.steps = 0

    def learn(self, batch: TrainBatch | None, rows: int | None = None) -> Tensor:
        """Trains on one batch, and returns this rank's part of the loss.

        The loss stays on the device, since reading it would stall a GPU. `rows` is how many candidates all
        ranks together have in this step. `batch` is None on a rank that has run out of data.
        """
        loss = self._graphs(batch) if self._graphs and batch else self.update(batch, rows)
        self.steps += 1
        rate = max(1 / self.network.config.averaging, 4 / (self.steps + 3))  # early weights fade faster
        get_ema_multi_avg_fn(decay=1 - rate)(self.average, self.dense, self.steps)
        return loss

    def update(self, batch: TrainBatch | None, rows: int | None = None) -> Tensor:
        """Runs the forward pass, the backward pass and the optimisers. A CUDA graph captures this part."""
        own = batch.targets.labels.numel() if batch else 0
        rows, loss = rows or own, self.exposure_bias.new_zeros(())
        if batch:
            for each in self.tables:
                each.table.record()
            loss = self.loss(batch) * (own / rows)
            loss.backward()
        grads = [each.take_grad() for each in self.tables]
        if self.group.size > 1:
            self.group.all_reduce_grads([*self.dense, self.exposure_bias])
            grads = self.group.all_gather_sparse_grads(
                [each.compact(part) for each, part in zip(self.tables, grads, strict=True)]
            )
        for each, part in zip(self.tables, grads, strict=True):
            each.step(part)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def loss(self, batch: TrainBatch) -> Tensor:
        """Returns the sum of the pointwise, listwise and auxiliary losses, and those of other objectives."""
        network, (labels, real, request, positions, log_slate_size, outcomes) = self.network, batch.targets
        clicked = (labels > 0) & real
        self._mask_padding(batch)
        # A cast that was cached would go stale in a captured graph.
        with torch.autocast(
            "cuda" if labels.is_cuda else "cpu", torch.bfloat16, self.bf16, cache_enabled=False
        ):
            scores, state, candidates = network(batch.inputs, batch.layout)
            auxiliary = network.auxiliary_loss(state, candidates, clicked)
            outputs = network.outputs(scores.logits, candidates) if network.objective_heads else None
        if not network.ranking_loss:
            return scores.logits.sum() * 0 + auxiliary
        places = (positions.flatten() + 1).clamp(max=POSITIONS)
        by_position, by_size = self.exposure_bias.index_select(0, places), self.exposure_bias[-1]
        logits = scores.logits + by_position.view_as(labels) + by_size * log_slate_size
        pointwise = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        loss = (pointwise * real).sum()
        if weight := network.config.listwise:
            loss = (loss + weight * listwise_loss(logits, clicked, real, request)) / (1 + weight)
        if network.objective_heads and outputs is not None:
            losses = network.objective_heads.losses(outputs[:, :, 1:], outcomes)
            loss = loss + (losses.sum(2) * real).sum()
        return loss / labels.numel() + auxiliary

    def _mask_padding(self, batch: TrainBatch) -> None:
        """Excludes padding from batch statistics. It repeats real candidates, which would count twice."""
        real = batch.targets.real
        for norms, rows in (
            (self._candidate_norms, lambda: real),
            (self._pair_norms, lambda: batch.layout.broadcast_to_events(real)),
        ):
            mask = rows() if norms and not (real.is_cpu and real.all()) else None
            for norm in norms:
                norm.mask = mask

    def warm_state(self) -> dict[str, Tensor]:
        """Returns what a warm start needs besides the weights. The tensors are not copies."""
        paths = {module: path for path, module in self.network.named_modules()}
        rows = {
            f"{paths[each.table]}.{name}": tensor
            for each in self.tables
            for name, tensor in each.state.items()
        }
        return rows | {"exposure_bias": self.exposure_bias.detach()}

    def state(self) -> dict[str, Any]:
        """Returns everything that `restore` needs. The tensors are not copies."""
        own = {"average": self.average, "exposure_bias": self.exposure_bias.detach(), "steps": self.steps}
        optimizers = {"dense": self.optimizer.state_dict(), "tables": [each.state for each in self.tables]}
        return {"network": self.network.state_dict(), **optimizers, **own}

    def restore(self, state: Any) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["dense"])
        for each, saved in zip(self.tables, state["tables"], strict=True):
            for name, values in saved.items():
                each.state[name].copy_(values)
        own, saved = [*self.average, self.exposure_bias.detach()], [*state["average"], state["exposure_bias"]]
        for tensor, values in zip(own, saved, strict=True):
            tensor.copy_(values)
        self.steps, self._graphs = state["steps"], self._graphs and CudaGraphs(self.update)

    def finish(self) -> None:
        """Leaves the averaged weights in the network, and the same batch statistics on every rank."""
        self._swap_with_average()
        self.group.broadcast([each for name, each in self.network.named_buffers() if "running_" in name])
        self.network.eval()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this, the network holds the averaged weights and is in evaluation mode."""
        self.finish()
        try:
            yield
        finally:
            self._swap_with_average()
            self.network.train()

    def _swap_with_average(self) -> None:
        for weight, average in zip(self.dense, self.average, strict=True):
            current = weight.detach().clone()
            weight.detach().copy_(average)
            average.copy_(current)


def listwise_loss(logits: Tensor, clicked: Tensor, real: Tensor, request: Tensor) -> Tensor:
    """Returns the sum of each click's softmax cross-entropy against its request's unclicked candidates."""
    logits = logits.clamp(-60, 60)
    odds = logits.exp()
    rivals = logits.new_zeros(len(logits)).index_add(0, request, (odds * (real & ~clicked)).sum(1))
    return (((rivals.index_select(0, request)[:, None] + odds).log() - logits) * clicked).sum()
