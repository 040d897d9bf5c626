"""Networks with random weights, and batches to run them on."""

import pkgutil
from importlib import import_module

import numpy as np
import torch

import seqrank.models
from seqrank.models.registry import build_network
from seqrank.models.training.dataloader import as_batches

# Found by looking, so that a new model's file is covered without an edit here.
NAMES = [
    module.name
    for module in pkgutil.iter_modules(seqrank.models.__path__)
    if hasattr(import_module(f"seqrank.models.{module.name}"), "NETWORK")
]
PRESETS = [
    (name, preset)
    for name in NAMES
    for preset in import_module(f"seqrank.models.{name}").NETWORK.Config.PRESETS
]


def random_network(name, dataset, **section):
    """Returns a network with every weight randomised, since a zero or a one could hide a wrong formula."""
    torch.manual_seed(0)
    network = build_network(name, dataset.contract, section)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn_like(weight)
        for key, buffer in network.named_buffers():
            if key.endswith(("running_mean", "running_var", "counts")):
                buffer += torch.rand_like(buffer)
        if network.signal_columns:
            network.bins.fit(one_batch(dataset, 200).inputs.signals[:, network.signal_columns])
    return network.eval()


def steps_of(dataset, requests, size=64, **more):
    return as_batches(dataset.replay(), requests, size, torch.device("cpu"), **more)


def one_batch(dataset, requests=6, lengths=None):
    """Returns a batch of requests from all over the log, with the given history lengths or a variety."""
    window = dataset.windows.training
    if lengths is not None:
        _, found = dataset.timeline.events.histories(window.user, window.time, dataset.contract.history)
        window = window[np.isin(found, lengths)]
    window = window[np.linspace(0, len(window) - 1, requests).astype(int)]
    return next(steps_of(dataset, dataset.requests(window), 4 * requests))
