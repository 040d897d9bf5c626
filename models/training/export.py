"""Writes a trained network as ONNX and safetensors files, and loads it from a bundle again."""

import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from seqrank.features.contract import PADDING
from seqrank.features.signals.assemble import Inputs, padded
from seqrank.models.network import Network
from seqrank.models.ops.jagged import SingleRequestOps
from seqrank.models.registry import build_network
from seqrank.scoring.model_card import GRAPH, WEIGHTS, verified_card

ROWS = dict(zip(Inputs._fields, ["events"] * 3 + ["candidates"] * 6 + ["pairs"], strict=False))
# The layers that bundles of format 1 store under other names.
FORMAT_1_LAYERS = {"clues": "attention_features", "bend": "query_activation"} | {
    f"of_{name}": f"{name}_proj"
    for name in ("actions", "candidate", "event", "learnt", "query", "relations", "signals")
}


class SingleRequestModel(nn.Module):
    """Wraps a network for export: one request's tensors in, its logits and attention weights out."""

    def __init__(self, network: Network[Any]) -> None:
        super().__init__()
        self.network = network

    def forward(self, *tensors: Any) -> tuple[Tensor, Tensor]:
        network, layout = self.network, SingleRequestOps(tensors[0][:, 0] != PADDING)
        (logits, attention), _, candidates = network(Inputs(*tensors), layout)
        outputs = network.outputs(logits, candidates) if network.objective_heads else logits
        return outputs[0], attention + torch.zeros_like(logits)


def export(network: Network[Any], example: Inputs, folder: Path) -> None:
    """Writes the weights and the graph. `example` is any one request."""
    save_file({name: tensor.clone() for name, tensor in network.state_dict().items()}, folder / WEIGHTS)
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is deprecated, but takes under a second where its successor takes 4 to 14 for
        # each model. The gate checks what it wrote against PyTorch.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            SingleRequestModel(network).eval(),
            tuple(map(torch.from_numpy, padded(example, 2))),
            folder / GRAPH,
            input_names=list(Inputs._fields),
            output_names=["logits", "attention"],
            dynamic_axes={name: {0: rows} for name, rows in ROWS.items()},
            opset_version=17,
            dynamo=False,
        )


def load_weights(folder: Path) -> dict[str, Tensor]:
    """Returns a bundle's weights, with the layer names of format 1 translated."""
    return {
        ".".join(FORMAT_1_LAYERS.get(layer, layer) for layer in name.split(".")): tensor
        for name, tensor in load_file(folder / WEIGHTS).items()
    }


def load_network(folder: Path) -> Network[Any]:
    card = verified_card(folder)
    network = build_network(card.model, card.contract, card.architecture)
    network.load_state_dict(load_weights(folder))
    return network.eval()
