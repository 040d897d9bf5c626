"""From a trained network to a bundle's files, and back."""

import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from seqrank.features.contract import PADDING, UNKNOWN
from seqrank.features.inputs import Inputs, padded
from seqrank.features.vocabulary import Vocabulary
from seqrank.models.layout import Single
from seqrank.models.network import Network, build_network
from seqrank.models.tables import Table
from seqrank.scoring.card import GRAPH, WEIGHTS, verified_card

ROWS = dict(zip(Inputs._fields, ["events"] * 3 + ["candidates"] * 6 + ["pairs"], strict=False))


class OneRequest(nn.Module):
    """The served graph."""

    def __init__(self, network: Network[Any]) -> None:
        super().__init__()
        self.network = network

    def forward(self, *tensors: Any) -> tuple[Tensor, Tensor]:
        logits, attention = self.network(Inputs(*tensors), Single(tensors[0][:, 0] != PADDING))[0]
        return logits[0], attention + torch.zeros_like(logits)


def export(network: Network[Any], example: Inputs, folder: Path) -> None:
    """Writes the weights and the graph. `example` is any one request."""
    save_file({name: tensor.clone() for name, tensor in network.state_dict().items()}, folder / WEIGHTS)
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is deprecated, but takes under a second where its successor takes 4 to 14 for
        # each model. The gate checks what it wrote against PyTorch.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            OneRequest(network).eval(),
            tuple(map(torch.from_numpy, padded(example, 2))),
            folder / GRAPH,
            input_names=list(Inputs._fields),
            output_names=["logits", "attention"],
            dynamic_axes={name: {0: rows} for name, rows in ROWS.items()},
            opset_version=17,
            dynamo=False,
        )


def load_network(folder: Path) -> Network[Any]:
    card = verified_card(folder)
    network = build_network(card.model, card.contract, card.architecture)
    network.load_state_dict(load_file(folder / WEIGHTS))
    return network.eval()


def inherit(network: Network[Any], vocabulary: Vocabulary, parent: Path) -> bool:
    """Starts a network from a bundle's weights, matching table rows by raw value.

    Values that are new start from the "unknown" row, which stood for them until now. Returns False, and
    changes nothing, if the two differ in more than their vocabularies.
    """
    weights, old, own = load_file(parent / WEIGHTS), Vocabulary.load(parent), network.state_dict()
    if weights.keys() != own.keys() or old.values.keys() != vocabulary.values.keys():
        return False
    for path, table in network.named_modules(remove_duplicate=False):
        if isinstance(table, Table) and table.name:
            codes = [PADDING, UNKNOWN, *old.codes(table.name, vocabulary.values[table.name]).tolist()]
            weights[f"{path}.weight"] = weights[f"{path}.weight"][codes]
    if any(weights[name].shape != own[name].shape for name in own):
        return False
    network.load_state_dict(weights)
    return True
