"""From a dataset to a finished bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqrank.core import progress
from seqrank.core.clock import NEVER
from seqrank.core.config.models import TrainConfig
from seqrank.core.documents import file_digest
from seqrank.features.dataset import Dataset
from seqrank.models.export import export, inherit
from seqrank.models.network import build_network
from seqrank.models.trainer import EVALUATION_BATCH, Trainer, predict
from seqrank.scoring.bundle import Bundle, probability
from seqrank.scoring.card import FILES, Card, verified_card

COMPARED = 300  # requests on which the exported graph is held against PyTorch


def train_bundle(
    name: str,
    section: Mapping[str, Any],
    dataset: Dataset,
    config: TrainConfig,
    seed: int,
    folder: Path,
    parent: Path | None = None,
) -> Card:
    """With a `parent` bundle that fits, training starts from its weights and reads only what is new to it."""
    torch.manual_seed(seed)
    network = build_network(name, dataset.contract, section)
    architecture = network.config.model_dump(mode="json")
    trainer, windows = Trainer(name, network, dataset, config, seed), dataset.windows
    earlier = verified_card(parent) if parent else None
    obstacle = earlier and _obstacle(earlier, architecture, dataset, config)
    if parent and earlier and not obstacle and inherit(network, dataset.vocabulary, parent):
        training, catch_up = (
            each.between(earlier.trained_until, NEVER) for each in (windows.training, windows.catch_up)
        )
        epochs, warm_starts = trainer.fit(training, catch_up, 1), earlier.warm_starts + 1
    else:
        if parent:
            progress.log.info("%s starts from scratch: %s.", name, obstacle or "its layers' sizes changed")
        trainer.initialise()
        epochs, warm_starts = trainer.fit(windows.training, windows.catch_up, config.epochs), 0

    sample = dataset.requests(windows.validation[-COMPARED:])
    trained = probability(predict(network, trainer.feed.steps(sample, EVALUATION_BATCH)))
    folder.mkdir(parents=True, exist_ok=True)
    export(network.cpu(), next(trainer.feed.replay.batches(sample)).part(0, 1), folder)
    dataset.vocabulary.save(folder)
    card = Card(
        model=name,
        contract=dataset.contract,
        architecture=architecture,
        training=config.model_dump(mode="json"),
        seed=seed,
        data=dataset.summary.origin.fingerprint,
        simulated=dataset.summary.origin.simulated,
        sampled_negatives=dataset.sampled,
        trained_until=windows.gate_from,
        warm_starts=warm_starts,
        epochs=epochs,
        validation_gauc=max(
            (epoch.validation_gauc for epoch in epochs if epoch.validation_gauc is not None), default=None
        ),
        checksums={file: file_digest(folder / file) for file in FILES},
    )
    card.save(folder)
    card.export_gap = float(np.abs(Bundle(folder).replay(trainer.feed.replay, sample) - trained).max())
    card.save(folder)
    return card


def _obstacle(
    parent: Card, architecture: Mapping[str, Any], dataset: Dataset, config: TrainConfig
) -> str | None:
    if parent.architecture != architecture or parent.contract.meaning() != dataset.contract.meaning():
        return "its settings or features changed"
    if parent.trained_until > dataset.windows.gate_from:
        return "the champion has seen part of the gate window"
    if parent.warm_starts >= config.warm_starts_in_a_row:
        return f"it has had {parent.warm_starts} warm starts in a row"
    return None
