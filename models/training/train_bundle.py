"""Trains one model on a dataset, and writes it as a bundle."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import save_file

from seqrank.core import progress
from seqrank.core.clock import MAX_TIME
from seqrank.core.code_digest import code_digest
from seqrank.core.config.models import TrainConfig
from seqrank.core.documents import digest, file_digest
from seqrank.core.errors import InputError
from seqrank.core.storage.folder import Folder
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs
from seqrank.models.registry import build_network
from seqrank.models.training.checkpoint import Checkpoints
from seqrank.models.training.distributed import ProcessGroup
from seqrank.models.training.export import export
from seqrank.models.training.reranker import fit_reranker
from seqrank.models.training.reranker_examples import collect
from seqrank.models.training.trainer import EVALUATION_BATCH, Trainer, predict
from seqrank.models.training.warm_start import load_parent_weights
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import FILES, OPTIMIZER, RERANKER, ModelCard, sentence_files, verified_card
from seqrank.scoring.objectives import expected, score_gap

EXPORT_CHECK_REQUESTS = 300  # requests on which the exported graph is compared with PyTorch


class TrainContext(NamedTuple):
    """The device, the process group and the checkpoint folder of a training job."""

    device: torch.device = torch.device("cpu")
    group: ProcessGroup = ProcessGroup()
    checkpoints: Folder | None = None


def train_bundle(
    name: str,
    section: Mapping[str, Any],
    dataset: Dataset,
    config: TrainConfig,
    seed: int,
    folder: Path,
    parent: Path | None = None,
    job: TrainContext = TrainContext(),  # noqa: B008
) -> ModelCard | None:
    """Trains the model `name`, writes its bundle to `folder`, and returns its card.

    With a compatible `parent` bundle, training starts from its weights and reads only the requests that are
    newer than it. Only rank 0 writes the bundle; the other ranks return None.
    """
    torch.manual_seed(seed)
    network = build_network(name, dataset.contract, section).to(job.device)
    architecture, windows = network.config.model_dump(mode="json"), dataset.windows
    if not job.group.gather(len(windows.validation) + len(windows.training))[0]:
        raise InputError(f"The log has too few users for {job.group.size} processes. Train with fewer.")
    parent_card = verified_card(parent) if parent else None
    start = f"{seed} {job.group.size} {parent_card and parent_card.id} {code_digest()}"
    key = digest(dataset.summary, network.config, config, start)
    checkpoints = (
        Checkpoints(job.checkpoints, name, key, config.checkpoint_seconds) if job.checkpoints else None
    )
    trainer = Trainer(name, network, dataset, config, seed, job.group, checkpoints)
    problem = parent_card and _warm_start_problem(parent_card, architecture, dataset, config)
    if (
        parent
        and parent_card
        and not problem
        and (warm_state := load_parent_weights(network, dataset.vocabulary, parent))
    ):
        trainer.warm_state = warm_state
        training, catch_up = (
            each.between(parent_card.trained_until, MAX_TIME) for each in (windows.training, windows.catch_up)
        )
        newest = training[-max(config.warm_requests // job.group.size, 1) :]
        epochs, warm_starts = trainer.fit(newest, catch_up, 1), parent_card.warm_starts + 1
    else:
        if parent:
            progress.log.info("%s starts from scratch: %s.", name, problem or "its layers' sizes changed")
        trainer.initialise()
        epochs, warm_starts = trainer.fit(windows.training, windows.catch_up, config.epochs), 0
    if job.group.rank:
        return None

    sample = dataset.requests((windows.validation or windows.training)[-EXPORT_CHECK_REQUESTS:])
    trained = expected(
        dataset.contract, predict(network, trainer.loader.evaluation(sample, EVALUATION_BATCH))
    )
    folder.mkdir(parents=True, exist_ok=True)
    export(network.cpu(), next(trainer.loader.replay.batches(sample)).part(0, 1), folder)
    save_file({name: tensor.cpu() for name, tensor in trainer.warm_state.items()}, folder / OPTIMIZER)
    dataset.vocabulary.save(folder)
    for file in (pinned := sentence_files(dataset.contract)):
        shutil.copyfile(dataset.vocabulary.folder / file, folder / file)
    card = ModelCard(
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
        checksums={file: file_digest(folder / file) for file in (*FILES, OPTIMIZER, *pinned)},
    )
    card.save(folder)
    batches = trainer.loader.replay.batches(sample, FeatureCutoffs.for_evaluation(sample))
    card.export_gap = score_gap((bundle := Bundle(folder)).predict_all(batches), trained)
    if examples := collect(dataset, trainer.loader.replay, bundle, np.random.default_rng(seed)):
        fit_reranker(examples, seed).save(folder / RERANKER)
        card.checksums[RERANKER] = file_digest(folder / RERANKER)
    card.save(folder)
    if checkpoints:
        checkpoints.discard()
    return card


def _warm_start_problem(
    parent: ModelCard, architecture: Mapping[str, Any], dataset: Dataset, config: TrainConfig
) -> str | None:
    """Returns why training cannot start from the parent's weights, or None if it can."""
    if parent.architecture != architecture or parent.contract.meaning() != dataset.contract.meaning():
        return "its settings or features changed"
    if parent.trained_until > dataset.windows.gate_from:
        return "the champion has seen part of the gate window"
    if parent.warm_starts >= config.warm_starts_in_a_row:
        return f"it has had {parent.warm_starts} warm starts in a row"
    return None
