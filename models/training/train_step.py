"""One step of training: the losses, the optimisers and the running average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from seqrank.models.layers.blocks import BatchNorm
from seqrank.models.layers.embeddings import tables_of
from seqrank.models.network import Head, Network
from seqrank.models.training.cuda_graphs import CudaGraphs
from seqrank.models.training.dataloader import TrainBatch
from seqrank.models.training.distributed import ProcessGroup
from seqrank.models.training.sparse_optimizer import SparseOptimizer

POSITIONS = 64


class TrainStep:
    def __init__(
        self, network: Network[Any], bf16: bool, group: ProcessGroup | None = None, graphs: bool = False
    ) -> None:
        self.network, self.bf16, self.group, config = network, bf16, group or ProcessGroup(), network.config
        self.tables = [SparseOptimizer(table, config) for table in tables_of(network) if table.sparse]
        rows = {id(each.table.weight) for each in self.tables}
        self.dense: list[Tensor] = [weight for weight in network.parameters() if id(weight) not in rows]
        # Where an item was shown, and among how many, explains some of its clicks. That part is learnt here
        # and never served: it would otherwise be credited to the items that are usually shown that way.
        self.exposure_bias = nn.Parameter(network.intercept.new_zeros(POSITIONS + 2))
        heads = (each for each in network.modules() if isinstance(each, Head))
        self._of_candidates = [
            each for head in heads for each in head.modules() if isinstance(each, BatchNorm)
        ]
        self._of_pairs = [
            each
            for each in network.modules()
            if isinstance(each, BatchNorm) and each not in self._of_candidates
        ]
        # Filler events would count in these statistics, and without them no two steps have one shape.
        fillable = not self._of_pairs
        graphs = graphs and fillable and self.group.size == 1 and network.intercept.is_cuda
        self.multiple = 1024 if graphs else 128 if bf16 and fillable else 1
        self._graphs = CudaGraphs(self.update) if graphs else None
        groups: list[dict[str, Any]] = [{"params": self.dense}, {"params": [self.exposure_bias], "lr": 0.02}]
        self.optimizer = torch.optim.Adam(groups, lr=config.learning_rate, fused=True, capturable=graphs)
        self.average = [weight.detach().clone() for weight in self.dense]
        self.steps = 0

    def learn(self, step: TrainBatch | None, rows: int | None = None) -> Tensor:
        """Returns this rank's part of the loss, still on the device: reading it would stall a GPU.

        `rows` is how many candidates the whole team has in this step. A rank may have none.
        """
        loss = self._graphs(step) if self._graphs and step else self.update(step, rows)
        self.steps += 1
        with torch.no_grad():
            newest = max(1 / self.network.config.averaging, 4 / (self.steps + 3))  # early weights fade faster
            torch._foreach_lerp_(self.average, self.dense, newest)
        return loss

    def update(self, step: TrainBatch | None, rows: int | None = None) -> Tensor:
        own = step.targets.labels.numel() if step else 0
        rows, loss = rows or own, self.exposure_bias.new_zeros(())
        if step:
            for each in self.tables:
                each.table.record()
            loss = self.loss(step) * (own / rows)
            loss.backward()
        touched = [each.touched() for each in self.tables]
        if self.group.size > 1:
            self.group.all_reduce_grads([*self.dense, self.exposure_bias])
            touched = self.group.pool(
                [each.compact(part) for each, part in zip(self.tables, touched, strict=True)]
            )
        for each, part in zip(self.tables, touched, strict=True):
            each.step(part)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def loss(self, step: TrainBatch) -> Tensor:
        network, (labels, real, request, positions, crowding) = self.network, step.targets
        clicked = (labels > 0) & real
        self._leave_filler_out(step)
        # A cast that was cached would go stale in a captured graph.
        with torch.autocast(
            "cuda" if labels.is_cuda else "cpu", torch.bfloat16, self.bf16, cache_enabled=False
        ):
            scores, state, candidates = network(step.inputs, step.layout)
            auxiliary = network.auxiliary_loss(state, candidates, clicked)
        if not network.ranking_loss:
            return scores.logits.sum() * 0 + auxiliary
        places = (positions.flatten() + 1).clamp(max=POSITIONS)
        by_position, by_size = self.exposure_bias.index_select(0, places), self.exposure_bias[-1]
        logits = scores.logits + by_position.view_as(labels) + by_size * crowding
        pointwise = nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
        loss = (pointwise * real).sum()
        if weight := network.config.listwise:
            loss = (loss + weight * listwise_loss(logits, clicked, real, request)) / (1 + weight)
        return loss / labels.numel() + auxiliary

    def _leave_filler_out(self, step: TrainBatch) -> None:
        """Of batch statistics, where it would give some candidates twice their weight."""
        real = step.targets.real
        for norms, rows in (
            (self._of_candidates, lambda: real),
            (self._of_pairs, lambda: step.layout.broadcast_to_events(real)),
        ):
            counted = rows() if norms and not (real.is_cpu and real.all()) else None
            for norm in norms:
                norm.counted = counted

    def memory(self) -> dict[str, Tensor]:
        """What a warm start needs besides the weights. It shares its tensors with the learner."""
        paths = {module: path for path, module in self.network.named_modules()}
        rows = {
            f"{paths[each.table]}.{name}": held for each in self.tables for name, held in each.state.items()
        }
        return rows | {"exposure_bias": self.exposure_bias.detach()}

    def state(self) -> dict[str, Any]:
        """It shares its tensors with the learner."""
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
        self._exchange()
        self.group.broadcast([each for name, each in self.network.named_buffers() if "running_" in name])
        self.network.eval()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this, the network holds the averaged weights and is in evaluation mode."""
        self.finish()
        try:
            yield
        finally:
            self._exchange()
            self.network.train()

    def _exchange(self) -> None:
        for weight, average in zip(self.dense, self.average, strict=True):
            current = weight.detach().clone()
            weight.detach().copy_(average)
            average.copy_(current)


def listwise_loss(logits: Tensor, clicked: Tensor, real: Tensor, request: Tensor) -> Tensor:
    """Cross-entropy of each click among its request's candidates, summed."""
    logits = logits.clamp(-60, 60)
    totals = logits.new_zeros(len(logits)).index_add(0, request, (logits.exp() * real).sum(1))
    return ((totals.index_select(0, request)[:, None].log() - logits) * clicked).sum()
