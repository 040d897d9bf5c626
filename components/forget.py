"""Erases users from a workspace: `seqrank forget`.

Each part is safe to repeat, so running the command again finishes an erasure that was interrupted.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from seqrank.components.features import stored_datasets
from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.errors import ConflictError, InputError
from seqrank.core.journal.backup import JournalBackup
from seqrank.core.journal.factory import journal_of
from seqrank.core.schema import Table
from seqrank.core.workspace import SavedConfig, Workspace
from seqrank.core.workspace.erased_users import ErasedUsers, read_erasures, record_erasures
from seqrank.core.workspace.feature_pointer import StoreLocation, read_published
from seqrank.core.workspace.run_folders import runs_folder
from seqrank.feature_repo.publishing import purge_users as online
from seqrank.ingest.log.delete_users import erase, shared_values
from seqrank.ingest.log.linked_ids import LinkedIds, UnfinishedErasure, linked_ids
from seqrank.release import report_store
from seqrank.release.registry import Registry
from seqrank.release.scrubbing import scrub_folder, scrub_registry
from seqrank.serving.runtime.heartbeats import await_erasures


@dataclass(frozen=True)
class ErasureReport:
    logged: dict[Table, int]  # rows removed from the log, by table
    live: int  # rows removed from the journal
    reports: int
    bundles: int  # bundles whose vocabulary held the users' values
    versions: list[str]  # versions whose weights may have learnt from the users
    storage: str | None  # `engine.storage`
    linked: LinkedIds


def forget(workspace: Workspace, given: Sequence[str]) -> ErasureReport:
    """Erases these ids and those linked to them from the log, the bundles, the reports and the stores."""
    user_ids = [each.strip() for each in given]
    if not (user_ids and all(user_ids)):
        raise InputError("Give the id of each user to erase. An id cannot be empty.")
    if not any(folder.names() for folder in (workspace.log, workspace.staging, workspace.rejected)):
        raise InputError(f"{workspace} holds no log, so nothing was erased. Is --workdir right?")
    config = (
        workspace.config() if workspace.root.exists(SavedConfig.FILE) else Config(workdir=workspace.root.url)
    )
    with runs_folder(workspace) as runs:
        linked = linked_ids(workspace, online.stores_of(workspace), user_ids)
        user_ids += linked.erased
        erasures = record_erasures(workspace, user_ids)
        online.erase_from_bootstrap(workspace, erasures, user_ids)
        # The bundles come before the log, since only the log shows which values are these users' own.
        with progress.task("Erasing from the bundles"):
            bundles = _erase_from_bundles(config, erasures)
        with progress.task("Erasing from the log"):
            logged = _erase_from_log(config)
        for run in (each for each in runs.iterdir() if each.is_dir()):
            shutil.rmtree(run)
        workspace.jobs.remove("")
        reports = report_store.forget(workspace, user_ids)
        # A worker that has not read the new list of erased users could write one of them back.
        with progress.task("Waiting for the replicas"):
            await_erasures(config, len(erasures.users))
        with progress.task("Erasing from the journal and the online store"):
            live = sum(_erase_from_journal(workspace, each, erasures) for each in online.stores_of(workspace))
            _erase_from_stores(workspace, user_ids)
        workspace.root.remove(UnfinishedErasure.FILE)
    versions = [version.name for version in Registry(workspace).read().retained()]
    return ErasureReport(logged, live, reports, bundles, versions, config.engine.storage, linked)


def erase_again(config: Config) -> None:
    """Removes what a run has written about users who were erased during that run."""
    workspace = Workspace(config.workdir)
    _erase_from_log(config)
    user_ids = online.republished_erased_users(workspace, erasures := read_erasures(workspace))
    online.erase_from_bootstrap(workspace, erasures, user_ids)
    if user_ids:
        _erase_from_stores(workspace, user_ids)


def _erase_from_bundles(config: Config, erasures: ErasedUsers) -> int:
    from seqrank.serving.runtime.model_store import packaged_bundles

    registry = Registry(workspace := Workspace(config.workdir))

    @cache
    def shared(name: str, *values: str) -> set[str]:
        return shared_values(workspace, erasures, name, list(values), config.features.min_users)

    def keep(name: str, values: list[str]) -> set[str]:
        return shared(name, *values)

    ever = {bundle for version in registry.read().versions for bundle in version.verdict.candidates.values()}
    for folder in packaged_bundles(config, ever):
        scrub_folder(folder, keep)
    return scrub_registry(registry, keep)


def _erase_from_log(config: Config) -> dict[Table, int]:
    if config.engine.storage:
        stored_datasets(config).remove("")
    with suppress(ConflictError):  # a DVC or Kubeflow run committed just now, and is about to stop
        return erase(Workspace(config.workdir))
    return erase(Workspace(config.workdir))


def _erase_from_journal(workspace: Workspace, store: StoreLocation, erasures: ErasedUsers) -> int:
    backup, published = JournalBackup(workspace), read_published(workspace)
    with journal_of(workspace, store) as journal:
        if published and published.store == store:  # or the erased entries would be reported as lost
            backup.record_loss(journal, published)
            backup.reset_notes(journal, store)
        return journal.erase(erasures.named_in)


def _erase_from_stores(workspace: Workspace, user_ids: Sequence[str]) -> None:
    for store in online.stores_of(workspace):
        with journal_of(workspace, store) as journal:
            online.erase_online(workspace, store, user_ids)
            journal.rewrite_files()
    online.erase_from_row_indexes(workspace, user_ids)
