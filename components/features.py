"""The features step: builds a training dataset from the log."""

from contextlib import suppress
from pathlib import Path

from seqrank.components.steps import BY_NAME
from seqrank.core import progress
from seqrank.core.code_digest import code_digest
from seqrank.core.config import Config
from seqrank.core.documents import digest
from seqrank.core.errors import SeqrankError
from seqrank.core.executor import open_executor
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.features.offline.build import prepare
from seqrank.features.offline.dataset import Provenance
from seqrank.ingest.labels.objectives import resolve_objectives
from seqrank.ingest.sorting.sort_log import sort_log
from seqrank.release.registry import Registry, Version
from seqrank.scoring.model_card import verified_card


def features(config: Config, manifest: Path, out: Path) -> None:
    """Writes the dataset to `out`. With `engine.storage` it goes there, and `out` holds only its location."""
    workspace, read = Workspace(config.workdir), Manifest.load(manifest)
    parent = Registry(workspace).read().version(read.parent) if read.parent else None
    bundle = _intact_bundle(workspace, parent) if parent and config.features.sentence_model else None
    origin = Provenance(
        fingerprint=read.fingerprint,
        code=code_digest(),
        simulated=read.simulated,
        parent=read.parent,
        parent_until=parent.trained_until if parent else None,
    )
    objectives = resolve_objectives(config.objectives, read)
    folder = _place_in_storage(config, read) if config.engine.storage else Folder(out)
    with open_executor(config.engine) as executor:
        with progress.task("Sorting the log"):
            log = sort_log(workspace, read, executor=executor, folder=folder, objectives=objectives)
        summary = prepare(executor, log, config.features, config.requests, origin, read.unread, bundle)
    if config.engine.storage:
        folder.save(summary)
        summary.location = folder.url
    summary.save(out)


def _intact_bundle(workspace: Workspace, version: Version) -> Path | None:
    """Returns the version's bundle, or None if it is damaged or pruned. That must not stop the run."""
    with suppress(SeqrankError):
        verified_card(bundle := Registry(workspace).fetch(version.bundle))
        return bundle
    return None


def stored_datasets(config: Config) -> Folder:
    """Returns the folder under `engine.storage` that holds this workspace's datasets."""
    return Folder(f"{config.engine.storage}/datasets/{digest(str(Workspace(config.workdir)))}")


def _place_in_storage(config: Config, manifest: Manifest) -> Folder:
    """Returns this dataset's folder, and removes datasets older than the last `retention.runs` batches."""
    datasets = stored_datasets(config)
    for batch in datasets.names():
        if int(batch) <= manifest.batch - config.retention.runs:
            datasets.remove(batch)
    settings = config.model_dump_json(include={*BY_NAME["features"].sections})
    name = digest(manifest, settings, str(config.engine.shard_rows), code_digest())
    return datasets / f"{manifest.batch}/{name}"
