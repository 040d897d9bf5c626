"""Fits a bundle's re-ranker. The ranking model is already trained, and does not change.

R requests, C candidates a request, F features, H hidden units.
"""

import torch
from torch import Tensor

from seqrank.models.training.reranker_examples import Examples
from seqrank.scoring.reranker import Reranker

HIDDEN, BATCH, STEPS = 64, 64, 300
LEARNING_RATE, WEIGHT_DECAY, DROPOUT = 3e-3, 0.1, 0.3
SELF_NORMALISATION = 0.1  # the weight of the loss that makes a request's chances add up to 1


def fit_reranker(examples: Examples, seed: int) -> Reranker:
    """Minimises the sampled softmax loss of each request's chosen item."""
    random = torch.Generator().manual_seed(seed)
    raw, log_weights = map(torch.from_numpy, examples)
    mean, scale = raw.mean((0, 1)), raw.std((0, 1)) + 0.01
    features, (requests, _, width) = (raw - mean).div_(scale), raw.shape
    hidden_weight = torch.randn(width, HIDDEN, generator=random) / (3 * width) ** 0.5
    hidden_bias, output_weight, direct_weight = torch.zeros(HIDDEN), torch.zeros(HIDDEN), torch.zeros(width)
    intercept = -log_weights.logsumexp(1).mean(0, keepdim=True)
    parameters = [hidden_weight, hidden_bias, output_weight, direct_weight, intercept]
    optimizer = torch.optim.AdamW(
        [each.requires_grad_() for each in parameters], LEARNING_RATE, weight_decay=WEIGHT_DECAY
    )

    def logits(batch: Tensor) -> Tensor:  # [R, C, F] -> [R, C], as `Reranker.logits`
        hidden = (batch @ hidden_weight + hidden_bias).relu()
        return hidden @ output_weight + batch @ direct_weight + intercept

    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / STEPS))
        rows = torch.randint(requests, (BATCH,), generator=random)
        # A feature is dropped for a whole request, so that its candidates stay comparable.
        kept = (torch.rand(BATCH, 1, width, generator=random) >= DROPOUT) / (1 - DROPOUT)
        scores = logits(features[rows] * kept)
        total = (scores + log_weights[rows]).logsumexp(1)
        optimizer.zero_grad()
        (total - scores[:, 0] + SELF_NORMALISATION * total**2).mean().backward()
        optimizer.step()

    with torch.no_grad():  # the standardisation is folded into the weights
        arrays = (
            raw.amin((0, 1)),
            raw.amax((0, 1)),
            hidden_weight / scale[:, None],
            hidden_bias - mean / scale @ hidden_weight,
            output_weight,
            direct_weight / scale,
            intercept - mean / scale @ direct_weight,
        )
        return Reranker(*(each.detach().numpy() for each in arrays))
