"""One step of training: the losses, the optimisers and the running average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from seqrank.models.feed import Step
from seqrank.models.layers import Dice
from seqrank.models.network import Network
from seqrank.models.tables import RowAdagrad, tables_of

POSITIONS = 64


class Learner:
    def __init__(self, network: Network[Any], bf16: bool) -> None:
        self.network, self.bf16, config = network, bf16, network.config
        self.tables = [table for table in tables_of(network) if table.sparse]
        rows = [table.weight for table in self.tables]
        self.dense: list[Tensor] = [
            weight for weight in network.parameters() if all(weight is not each for each in rows)
        ]
        # Where an item was shown, and among how many, explains some of its clicks. That part is learnt here
        # and never served: it would otherwise be credited to the items that are usually shown that way.
        self.exposure_bias = nn.Parameter(network.intercept.new_zeros(POSITIONS + 2))
        table_optimizer = RowAdagrad if config.table_optimizer == "adagrad" else torch.optim.SparseAdam
        groups: list[dict[str, Any]] = [{"params": self.dense}, {"params": [self.exposure_bias], "lr": 0.02}]
        self.optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(groups, lr=config.learning_rate, fused=True),
            table_optimizer(rows, lr=config.table_learning_rate),
        ]
        self.average = [weight.detach().clone() for weight in self.dense]
        self.steps = 0
        # Filler would count in Dice's batch statistics.
        self.multiple = 128 if bf16 and not any(isinstance(each, Dice) for each in network.modules()) else 1

    def learn(self, step: Step) -> Tensor:
        """Returns the loss, still on the device: reading it would stall a GPU."""
        loss = self.loss(step)
        loss.backward()
        if strength := self.network.config.regularization:
            for table in self.tables:
                # The paper's gradient is of a batch's summed loss, and this loss is a mean.
                table.regularize(strength / step.labels.numel())
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        self.steps += 1
        with torch.no_grad():
            newest = max(1 / self.network.config.averaging, 4 / (self.steps + 3))  # early weights fade faster
            torch._foreach_lerp_(self.average, self.dense, newest)
        return loss.detach()

    def loss(self, step: Step) -> Tensor:
        network, clicked = self.network, (step.labels > 0) & step.real
        with torch.autocast(step.labels.device.type, torch.bfloat16, enabled=self.bf16):
            scores, state, candidates = network(step.inputs, step.layout)
            auxiliary = network.auxiliary_loss(state, candidates, clicked)
        if not network.ranking_loss:
            return scores.logits.sum() * 0 + auxiliary
        by_position, by_size = self.exposure_bias[:-1], self.exposure_bias[-1]
        logits = (
            scores.logits + by_position[(step.positions + 1).clamp(max=POSITIONS)] + by_size * step.crowding
        )
        pointwise = nn.functional.binary_cross_entropy_with_logits(logits, step.labels, reduction="none")
        loss = (pointwise * step.real).sum()
        if weight := network.config.listwise:
            loss = (loss + weight * listwise_loss(logits, clicked, step.real, step.request)) / (1 + weight)
        return loss / step.labels.numel() + auxiliary

    def state(self) -> dict[str, Any]:
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        own = {"average": self.average, "exposure_bias": self.exposure_bias.data, "steps": self.steps}
        return {"network": self.network.state_dict(), "optimizers": optimizers, **own}

    def restore(self, state: Any) -> None:
        self.network.load_state_dict(state["network"])
        for optimizer, saved in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(saved)
        self.average, self.exposure_bias.data, self.steps = (
            state["average"],
            state["exposure_bias"],
            state["steps"],
        )

    def finish(self) -> None:
        """Leaves the averaged weights in the network."""
        self._exchange()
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
            weight.data, average.data = average.data, weight.data


def listwise_loss(logits: Tensor, clicked: Tensor, real: Tensor, request: Tensor) -> Tensor:
    """Cross-entropy of each click among its request's candidates, summed."""
    logits = logits.clamp(-60, 60)
    totals = logits.new_zeros(len(logits)).index_add(0, request, (logits.exp() * real).sum(1))
    return ((totals[request, None].log() - logits) * clicked).sum()
