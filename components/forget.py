"""Erasing users. Each part can be repeated, so the same command finishes one that was cut short."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from seqrank.components.features import stored_datasets
from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.erasures import record_erasures
from seqrank.core.errors import InputError
from seqrank.core.journals import journal_of
from seqrank.core.runs import runs_folder
from seqrank.core.schema import Table
from seqrank.core.workspace import Settings, Workspace
from seqrank.feature_repo.erasure import erase_from_inventories, erase_from_seam, erase_online, stores_of
from seqrank.ingest.erasure import erase
from seqrank.release import archive
from seqrank.release.registry import Registry
from seqrank.serving.replicas import await_erasures


@dataclass(frozen=True)
class Forgotten:
    logged: dict[Table, int]  # rows
    live: int
    reports: int
    versions: list[str]  # whose weights may have learnt from the users
    redis: bool
    storage: str | None  # of the engine


def forget(workspace: Workspace, given: Sequence[str]) -> Forgotten:
    user_ids, live = [each.strip() for each in given], 0
    if not (user_ids and all(user_ids)):
        raise InputError("Give the id of each user to erase. An id cannot be empty.")
    if not any(folder.names() for folder in (workspace.log, workspace.staging, workspace.rejected)):
        raise InputError(f"{workspace} holds no log, so nothing was erased. Is --workdir right?")
    config = (
        workspace.config() if workspace.root.exists(Settings.FILE) else Config(workdir=workspace.root.url)
    )
    with runs_folder(workspace) as runs:
        erasures = record_erasures(workspace, user_ids)
        erase_from_seam(workspace, erasures)
        with progress.task("Erasing from the log"):
            logged = erase(workspace)
        for run in (each for each in runs.iterdir() if each.is_dir()):
            shutil.rmtree(run)
        workspace.jobs.remove("")
        if config.engine.storage:
            stored_datasets(config).remove("")
        reports = archive.forget(workspace, user_ids)
        # Until a worker knows, it could write one of them back.
        with progress.task("Waiting for the replicas"):
            await_erasures(config, len(erasures.users))
        with progress.task("Erasing from the journal and the online store"):
            for store in (stores := stores_of(workspace)):
                with journal_of(workspace, store) as journal:
                    live += journal.erase(lambda row: row.get("user_id") in erasures)
                    erase_online(workspace, store, user_ids)
            erase_from_inventories(workspace, user_ids)
    versions = [version.name for version in Registry(workspace).read().retained()]
    return Forgotten(
        logged, live, reports, versions, any(store.redis for store in stores), config.engine.storage
    )
