"""The heads that predict a model's objectives besides the click. scoring/objectives.py combines them.

R requests, C candidates a request, H outputs.
"""

import math
from collections import Counter

import torch
from scipy.special import logit
from torch import Tensor, nn

from seqrank.core.config.models import ModelConfig
from seqrank.features.contract import Contract, ObjectiveSpec
from seqrank.models.layers.blocks import activation
from seqrank.scoring.objectives import outputs_of

LOSS_WEIGHT = 1 / 3  # of an objective that follows every click, beside the click's own loss
RAREST = 0.005  # a rarer objective weighs no more than one of this rate


class ObjectiveHeads(nn.Module):
    """An MLP for each objective, on the first hidden layer of the model's `Head` (a shared bottom)."""

    # The outputs' calibration.
    slope: Tensor
    intercept: Tensor

    is_value: Tensor
    loss_weights: Tensor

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
        weights = [_loss_weight(contract.objectives[place]) for place, _ in outputs]
        self.register_buffer("loss_weights", torch.tensor(weights), False)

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
        return torch.where(self.is_value, deviance, log_loss) * applies * self.loss_weights


def _loss_weight(objective: ObjectiveSpec) -> float:
    """Returns a weight that evens out the size of the objectives' gradients.

    That size goes with the square root of the rate. Unweighted, a rare behaviour would not shape the shared
    layers. Positives and negatives weigh the same, so the outputs stay probabilities.
    """
    return LOSS_WEIGHT / math.sqrt(max(objective.rate_after_click, objective.rate_without_click, RAREST))


def _usual_output(objective: ObjectiveSpec, kind: str) -> float:
    """Returns the best constant for an output, from which training starts."""
    if kind == "value":
        return math.log(objective.mean_value)
    rate = objective.rate_after_click if kind == "after_click" else objective.rate_without_click
    return float(logit(max(rate, 1e-9)))
