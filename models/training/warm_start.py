"""Initialises a network from an earlier bundle.

Embedding rows are matched by raw value, since a value's code differs between vocabularies.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from seqrank.features.contract import PADDING, UNKNOWN
from seqrank.features.encoding.vocabulary import Vocabulary
from seqrank.models.layers.embeddings import Embedding, VectorEmbedding
from seqrank.models.network import Network
from seqrank.models.training.export import load_weights
from seqrank.scoring.model_card import OPTIMIZER


def load_parent_weights(
    network: Network[Any], vocabulary: Vocabulary, parent: Path
) -> dict[str, Tensor] | None:
    """Loads the bundle's weights into the network, and returns the matching `TrainStep.warm_state`.

    A new value starts from the "unknown" row, with empty optimiser state. Returns None, and changes nothing,
    if the two networks differ in more than their vocabularies.
    """
    weights, old, own = load_weights(parent), Vocabulary.load(parent), network.state_dict()
    if weights.keys() != own.keys() or old.values.keys() != vocabulary.values.keys():
        return None
    warm_state = load_file(parent / OPTIMIZER)
    for path, table in network.named_modules(remove_duplicate=False):
        if isinstance(table, Embedding) and table.name:
            codes = [PADDING, UNKNOWN, *old.codes(table.name, vocabulary.values[table.name]).tolist()]
            new = [row for row, code in enumerate(codes) if code == UNKNOWN != row]
            weights[f"{path}.weight"] = weights[f"{path}.weight"][codes]
            for name in warm_state.keys() & {f"{path}.squares", f"{path}.means"}:
                warm_state[name] = warm_state[name][codes]
                warm_state[name][new] = 0
        elif isinstance(table, VectorEmbedding):
            # The principal axes turn a little with each day's items, so the weights turn with them.
            before, now = (torch.tensor(each.projections[table.space].axes) for each in (old, vocabulary))
            weights[f"{path}.weight"][:, :-1] = weights[f"{path}.weight"][:, :-1] @ before.T @ now
    if any(weights[name].shape != own[name].shape for name in own):
        return None
    network.load_state_dict(weights)
    return warm_state
