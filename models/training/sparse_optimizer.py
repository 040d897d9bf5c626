"""Updates only the embedding rows that a step used, so that its cost does not grow with the catalogue.

Nothing here sorts, and no shape on a GPU depends on a tensor's values, so a GPU never waits for the host.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from seqrank.core.config.models import ModelConfig
from seqrank.models.layers.embeddings import Embedding

BETAS = (0.9, 0.999)


class SparseGrad(NamedTuple):
    """A table's gradient. A code may come several times."""

    codes: Tensor  # [L]
    gradient: Tensor  # [L, width]


class SparseOptimizer:
    """Row-wise Adagrad, or lazy Adam, for one embedding table."""

    def __init__(self, table: Embedding, config: ModelConfig) -> None:
        self.table, self.config, weight = table, config, table.weight.detach()
        shapes: dict[str, tuple[int, ...]] = {"squares": weight.shape, "means": weight.shape, "steps": ()}
        if config.table_optimizer == "adagrad":
            shapes = {"squares": (len(weight),)}
        self.state = {name: weight.new_zeros(shape) for name, shape in shapes.items()}
        self._positions = weight.new_zeros(len(weight), dtype=torch.int64)

    def take_grad(self) -> SparseGrad:
        """Returns the gradient of the rows that were looked up since `Embedding.record`."""
        used = [(codes, rows.grad) for codes, rows in self.table.take_lookups() if rows.grad is not None]
        empty = SparseGrad(self._positions[:0], self.table.weight.detach()[:0])
        parts = [SparseGrad(codes.flatten(), gradient.flatten(0, -2)) for codes, gradient in used] or [empty]
        return parts[0] if len(parts) == 1 else SparseGrad(*map(torch.cat, zip(*parts, strict=True)))

    def coalesce(self, grad: SparseGrad) -> SparseGrad:
        """Sums the gradients of equal codes.

        On a GPU the duplicates stay, each with the full sum, since removing them would wait for the device.
        """
        codes, every = grad.codes, torch.arange(len(grad.codes), device=grad.codes.device)
        position = self._positions.index_copy_(0, codes, every).index_select(0, codes)
        totals = torch.zeros_like(grad.gradient).index_add_(0, position, grad.gradient)
        if codes.is_cpu:
            position = position[position == every]
        return SparseGrad(codes.index_select(0, position), totals.index_select(0, position))

    def compact(self, grad: SparseGrad) -> SparseGrad:
        """Removes duplicate codes on a CPU. On a GPU it returns the gradient as it is."""
        return self.coalesce(grad) if grad.codes.is_cpu else grad

    def step(self, grad: SparseGrad) -> None:
        weight, (codes, gradient) = self.table.weight.detach(), self.coalesce(grad)
        rows = weight.index_select(0, codes)
        if strength := self.config.regularization:
            # DIN's mini-batch-aware regularisation.
            gradient += rows * (strength / self.table.counts[codes, None].clamp(min=1))
        scale = self._adagrad if self.config.table_optimizer == "adagrad" else self._adam
        weight.index_copy_(0, codes, rows.sub_(scale(codes, gradient), alpha=self.config.table_learning_rate))

    def _adagrad(self, codes: Tensor, gradient: Tensor) -> Tensor:
        squares = self._accumulate("squares", codes, 1, gradient.square().mean(1))
        return gradient * (squares + 1e-10).rsqrt()[:, None]

    def _adam(self, codes: Tensor, gradient: Tensor) -> Tensor:
        (beta1, beta2), steps = BETAS, self.state["steps"].add_(1)
        means = self._accumulate("means", codes, beta1, (1 - beta1) * gradient)
        squares = self._accumulate("squares", codes, beta2, (1 - beta2) * gradient.square())
        return means / (squares.sqrt() + 1e-8) * ((1 - beta2**steps).sqrt() / (1 - beta1**steps))

    def _accumulate(self, name: str, codes: Tensor, decay: float, added: Tensor) -> Tensor:
        """Sets these rows of a state tensor to `decay * old + added`, and returns them."""
        values = added.add_(self.state[name].index_select(0, codes), alpha=decay)
        self.state[name].index_copy_(0, codes, values)
        return values
