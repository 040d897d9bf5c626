"""The publish step: commits the new data, and updates the features that the service reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from seqrank.components.forget import erase_again
from seqrank.core import clock, progress
from seqrank.core.config import Config
from seqrank.core.documents import Document
from seqrank.core.errors import SeqrankError
from seqrank.core.journal.backup import JournalBackup
from seqrank.core.journal.factory import journal_of
from seqrank.core.progress import log
from seqrank.core.workspace import SavedConfig, Workspace
from seqrank.core.workspace.copy_detection import is_copy
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.manifest import Manifest
from seqrank.feature_repo.publishing.publisher import publish_features
from seqrank.feature_repo.publishing.store_migration import StoreMigration, finish_move
from seqrank.feature_repo.store.backend import choose_store
from seqrank.feature_repo.views import Definitions
from seqrank.features.contract import Contract
from seqrank.features.offline.dataset import Dataset
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.delete_users import require_no_erasure_since
from seqrank.release.registry import Registry
from seqrank.scoring.model_card import ModelCard
from seqrank.serving.runtime.heartbeats import await_store
from seqrank.serving.runtime.prediction_log import prune_served


class Publication(Document):
    """The step's output. It depends only on the data and the contract, so a repeat writes the same bytes."""

    FILE: ClassVar[str] = "publication.json"

    fingerprint: str
    watermark: int
    views: list[str]


def publish(config: Config, manifest: Path, dataset: Path, out: Path) -> None:
    workspace, read, features = Workspace(config.workdir), Manifest.load(manifest), Dataset.load(dataset)
    if features.summary.origin.fingerprint not in ("", read.fingerprint):
        raise SeqrankError(
            f"{dataset} was built from other data than {manifest}. Run the features step again."
        )
    store = choose_store(workspace, config.store)
    with journal_of(workspace, store) as journal:
        journal.head()  # a store that is out of reach stops the step before anything has changed
    definitions = Definitions.of(store, [features.contract, *_retained_contracts(workspace)])

    with _keeping_erased_users_out(config, read):
        _report_loss(workspace)
        _finish_move(config)
        commit(workspace, read)
        workspace.root.save(SavedConfig(config=config))
        published = publish_features(workspace, config.data, read, features.log, definitions)
    _finish_move(config)
    prune_served(workspace, clock.now() - config.serving.served_days * clock.DAY)
    views = [view.name for view in Definitions.of(store, [features.contract]).logged]
    Publication(fingerprint=published.fingerprint, watermark=published.watermark, views=views).save(out)


@contextmanager
def _keeping_erased_users_out(config: Config, manifest: Manifest) -> Iterator[None]:
    """Stops the run if users were erased since it read the log, and removes what it wrote about them.

    `seqrank forget` cannot detect a DVC or Kubeflow run, so the run must check.
    """
    workspace = Workspace(config.workdir)
    try:
        require_no_erasure_since(manifest, workspace)
        yield
    finally:
        if manifest.erasures != len(read_erasures(workspace).users):
            erase_again(config)
            require_no_erasure_since(manifest, workspace)


def _report_loss(workspace: Workspace) -> None:
    """Warns if the journal has lost rows that the service had acknowledged."""
    if (published := read_published(workspace)) and not is_copy(workspace, published.store):
        with journal_of(workspace, published.store) as journal:
            if loss := JournalBackup(workspace).record_loss(journal, published):
                log.warning(loss.message)


def _finish_move(config: Config) -> None:
    """Completes a pending move to another online store, once every replica has left the old one."""
    workspace = Workspace(config.workdir)
    if (move := workspace.feast.load(StoreMigration)) and (published := read_published(workspace)):
        with progress.task("Waiting for the replicas to leave the old store"):
            await_store(config, published.store)
        finish_move(workspace, move, published.store)


def _retained_contracts(workspace: Workspace) -> list[Contract]:
    """Returns the feature contracts of all retained bundles, so that any of them can still be served."""
    registry, contracts = Registry(workspace), []
    versions = registry.read().retained()
    for bundle in sorted({bundle for version in versions for bundle in version.verdict.candidates.values()}):
        try:
            card = (registry.bundles / bundle).load(ModelCard)
        except SeqrankError as error:  # a damaged bundle must not stop the run that replaces it
            log.warning("No features are published for bundle %s: %s", bundle, error)
            continue
        if card:
            contracts.append(card.contract)
    return contracts
