"""The train step: trains one model on a dataset, and exports its bundle."""

import csv
from pathlib import Path

from seqrank.core.config import Config
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.features.offline.dataset import LARGE_LOG, Dataset
from seqrank.models.registry import network_class
from seqrank.models.training.device import pick_device, set_up_device
from seqrank.models.training.distributed import ProcessGroup
from seqrank.models.training.train_bundle import TrainContext, train_bundle
from seqrank.release.registry import Registry
from seqrank.scoring.model_card import BUNDLE


def train(
    config: Config,
    model: str,
    dataset: str | Path,
    out: Path,
    checkpoints: str | Path | None = None,
    concurrent_models: int = 1,
) -> None:
    """Writes `out/bundle`, and the learning curve as `out/curve.csv`. Under `torchrun`, the first rank does.

    `concurrent_models` is how many models are training on this machine, and so share its cores.
    """
    device = set_up_device(config.train, concurrent_models)
    _check_models(config)
    with ProcessGroup.from_environment(device) as group:
        data, section = Dataset.load(dataset, group.rank, group.size), config.models.section(model)
        job = TrainContext(
            device,
            group,
            Folder(checkpoints) if checkpoints else Workspace(config.workdir).root / "checkpoints",
        )
        parent = _parent(config, model, data)
        card = train_bundle(model, section, data, config.train, config.seed, out / BUNDLE, parent, job)
    if card:
        with (out / "curve.csv").open("w", newline="") as file:
            rows = [(number, each.loss, each.validation_gauc) for number, each in enumerate(card.epochs, 1)]
            csv.writer(file).writerows([("epoch", "loss", "validation_gauc"), *rows])


def check_training(config: Config) -> None:
    """Raises if `train.device` is cuda and no GPU is usable, or if a model's name is unknown."""
    if config.train.device == "cuda":
        pick_device(config.train)
    _check_models(config)


def _check_models(config: Config) -> None:
    for model in config.train.models:
        network_class(model)


def _parent(config: Config, model: str, dataset: Dataset) -> Path | None:
    """Returns the bundle to warm-start from, if any: this model's in the run that made the champion."""
    wanted, parent = config.train.warm_start, dataset.summary.origin.parent
    if not parent or not (dataset.summary.training_requests >= LARGE_LOG if wanted == "auto" else wanted):
        return None
    registry = Registry(Workspace(config.workdir))
    version = registry.read().version(parent)
    bundle = None if version.pruned else version.verdict.candidates.get(model)
    return registry.fetch(bundle) if bundle else None
