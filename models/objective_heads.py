"""The heads that predict a model's objectives besides the click. scoring/objectives.py combines them.

R requests, C candidates a request, H outputs.
"""

import math
from collections import Counter

import torch
from torch import Tensor, nn

from seqrank.core.config.models import ModelConfig
from seqrank.features.contract import Contract, ObjectiveSpec
from seqrank.models.layers.blocks import activation
from seqrank.scoring.objectives import outputs_of


class ObjectiveHeads(nn.Module):
    """An MLP for each objective, on the first hidden layer of the model's `Head` (a shared bottom)."""

    # The outputs' calibration.
    slope: Tensor
    intercept: Tensor
    is_value: Tensor

    def __init__(self, contract: Contract, config: ModelConfig) -> None:
        super().__init__()
        outputs, shared, width = outputs_of(contract), config.head[0], config.head[-1]
        self.towers = nn.ModuleList(
            nn.Sequential(
                activation(config.activation, shared),
                nn.Linear(shared, width),
                activation(config.activation, width),
                nn.Linear(width, count),
            )
            for count in Counter(output.objective for output in outputs).values()
        )
        usual = [_usual_output(contract.objectives[place], kind) for place, kind in outputs]
        self.register_buffer("slope", torch.ones(len(outputs)))
        self.register_buffer("intercept", torch.tensor(usual))
        self.register_buffer("is_value", torch.tensor([kind == "value" for _, kind in outputs]), False)

    def forward(self, hidden: Tensor) -> Tensor:  # [R, C, width] -> [R, C, H]
        outputs = torch.cat([tower(hidden) for tower in self.towers], dim=2).float()
        return outputs * self.slope + self.intercept

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:  # [R, C, H] each
        """Returns the log loss of each probability and the gamma deviance of each value, less a constant.

        Both are least at the true mean. A target of NaN has no loss.
        """
        applies, targets = ~targets.isnan(), targets.nan_to_num()
        log_loss = nn.functional.softplus(outputs) - targets * outputs
        deviance = targets * (-outputs * self.is_value).exp() + outputs - self.intercept
        return torch.where(self.is_value, deviance, log_loss) * applies


def _usual_output(objective: ObjectiveSpec, kind: str) -> float:
    """Returns the best constant for an output, from which training starts."""
    if kind == "value":
        return math.log(objective.mean_value)
    rate = objective.rate_after_click if kind == "after_click" else objective.rate_without_click
    return math.log(rate / (1 - rate))
