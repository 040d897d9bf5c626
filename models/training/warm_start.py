"""Starting from a bundle. Table rows are matched by raw value, since codes differ between vocabularies."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from seqrank.features.contract import PADDING, UNKNOWN
from seqrank.features.encoding.vocabulary import Vocabulary
from seqrank.models.layers.embeddings import Embedding
from seqrank.models.network import Network
from seqrank.models.training.export import load_weights
from seqrank.scoring.model_card import OPTIMIZER


def inherit(network: Network[Any], vocabulary: Vocabulary, parent: Path) -> dict[str, Tensor] | None:
    """Gives the network the bundle's weights, and returns the `TrainStep.memory` that goes with them.

    Values that are new start from the "unknown" row, which stood for them until now, and with no past
    gradients. Returns None, and changes nothing, if the two differ in more than their vocabularies.
    """
    weights, old, own = load_weights(parent), Vocabulary.load(parent), network.state_dict()
    if weights.keys() != own.keys() or old.values.keys() != vocabulary.values.keys():
        return None
    memory = load_file(parent / OPTIMIZER)
    for path, table in network.named_modules(remove_duplicate=False):
        if isinstance(table, Embedding) and table.name:
            codes = [PADDING, UNKNOWN, *old.codes(table.name, vocabulary.values[table.name]).tolist()]
            new = [row for row, code in enumerate(codes) if code == UNKNOWN != row]
            weights[f"{path}.weight"] = weights[f"{path}.weight"][codes]
            for name in memory.keys() & {f"{path}.squares", f"{path}.means"}:
                memory[name] = memory[name][codes]
                memory[name][new] = 0
    if any(weights[name].shape != own[name].shape for name in own):
        return None
    network.load_state_dict(weights)
    return memory
