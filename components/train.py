"""The train step: one model, from a dataset to a bundle."""

import csv
from pathlib import Path

from seqrank.core.config import Config
from seqrank.core.workspace import Workspace
from seqrank.features.dataset import LARGE_LOG, Dataset
from seqrank.models.network import network_class
from seqrank.models.recipe import train_bundle
from seqrank.models.trainer import pick_device
from seqrank.release.registry import Registry
from seqrank.scoring.card import BUNDLE


def train(config: Config, model: str, dataset: Path, out: Path) -> None:
    """Writes `out/bundle`, and the learning curve as `out/curve.csv`."""
    check_training(config)
    data = Dataset.load(dataset)
    section = config.models.section(model)
    card = train_bundle(
        model, section, data, config.train, config.seed, out / BUNDLE, _parent(config, model, data)
    )
    with (out / "curve.csv").open("w", newline="") as file:
        rows = [(number, epoch.loss, epoch.validation_gauc) for number, epoch in enumerate(card.epochs, 1)]
        csv.writer(file).writerows([("epoch", "loss", "validation_gauc"), *rows])


def check_training(config: Config) -> None:
    """Fails at once on settings that could only fail later."""
    pick_device(config.train)
    for model in config.train.models:
        network_class(model)


def _parent(config: Config, model: str, dataset: Dataset) -> Path | None:
    """This model's bundle from the run that made the champion, if a warm start is wanted."""
    wanted, parent = config.train.warm_start, dataset.summary.origin.parent
    if not parent or not (len(dataset.windows.training) >= LARGE_LOG if wanted == "auto" else wanted):
        return None
    registry = Registry(Workspace(config.workdir))
    version = registry.read().version(parent)
    bundle = None if version.pruned else version.verdict.candidates.get(model)
    return registry.fetch(bundle) if bundle else None
