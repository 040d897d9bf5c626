"""Updating only the embedding rows that a step used, so that its cost does not grow with the catalogue.

Nothing here sorts, or has a shape that depends on a tensor's values, so a GPU never waits for the host.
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
    """Adagrad with one accumulator a row, or Adam whose absent rows stand still."""

    def __init__(self, table: Embedding, config: ModelConfig) -> None:
        self.table, self.config, weight = table, config, table.weight.detach()
        shapes: dict[str, tuple[int, ...]] = {"squares": weight.shape, "means": weight.shape, "steps": ()}
        if config.table_optimizer == "adagrad":
            shapes = {"squares": (len(weight),)}
        self.state = {name: weight.new_zeros(shape) for name, shape in shapes.items()}
        self._places = weight.new_zeros(len(weight), dtype=torch.int64)

    def touched(self) -> SparseGrad:
        """Takes what the table has looked up since `Embedding.record`."""
        used = [(codes, rows.grad) for codes, rows in self.table.take_lookups() if rows.grad is not None]
        nothing = SparseGrad(self._places[:0], self.table.weight.detach()[:0])
        parts = [SparseGrad(codes.flatten(), gradient.flatten(0, -2)) for codes, gradient in used] or [
            nothing
        ]
        return parts[0] if len(parts) == 1 else SparseGrad(*map(torch.cat, zip(*parts, strict=True)))

    def summed(self, touched: SparseGrad) -> SparseGrad:
        """Each code with its whole gradient. On a GPU repeats stay, and write the same values again."""
        codes, every = touched.codes, torch.arange(len(touched.codes), device=touched.codes.device)
        place = self._places.index_copy_(0, codes, every).index_select(0, codes)
        totals = torch.zeros_like(touched.gradient).index_add_(0, place, touched.gradient)
        if codes.is_cpu:
            place = place[place == every]
        return SparseGrad(codes.index_select(0, place), totals.index_select(0, place))

    def compact(self, touched: SparseGrad) -> SparseGrad:
        """The same gradient, in as few rows as it can be without a wait for the device."""
        return self.summed(touched) if touched.codes.is_cpu else touched

    def step(self, touched: SparseGrad) -> None:
        weight, (codes, gradient) = self.table.weight.detach(), self.summed(touched)
        rows = weight.index_select(0, codes)
        if strength := self.config.regularization:
            # DIN's mini-batch-aware regularisation.
            gradient += rows * (strength / self.table.counts[codes, None].clamp(min=1))
        scale = self._adagrad if self.config.table_optimizer == "adagrad" else self._adam
        weight.index_copy_(0, codes, rows.sub_(scale(codes, gradient), alpha=self.config.table_learning_rate))

    def _adagrad(self, codes: Tensor, gradient: Tensor) -> Tensor:
        squares = self._moved("squares", codes, 1, gradient.square().mean(1))
        return gradient * (squares + 1e-10).rsqrt()[:, None]

    def _adam(self, codes: Tensor, gradient: Tensor) -> Tensor:
        (slow, slower), steps = BETAS, self.state["steps"].add_(1)
        means = self._moved("means", codes, slow, (1 - slow) * gradient)
        squares = self._moved("squares", codes, slower, (1 - slower) * gradient.square())
        return means / (squares.sqrt() + 1e-8) * ((1 - slower**steps).sqrt() / (1 - slow**steps))

    def _moved(self, name: str, codes: Tensor, kept: float, added: Tensor) -> Tensor:
        values = added.add_(self.state[name].index_select(0, codes), alpha=kept)
        self.state[name].index_copy_(0, codes, values)
        return values
