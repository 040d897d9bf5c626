"""Commits staged data to the log."""

from seqrank.core.errors import ConflictError, SeqrankError
from seqrank.core.schema import STORED_TABLES
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest


def commit(workspace: Workspace, manifest: Manifest) -> None:
    """Copies the staged partitions into the log, swaps the manifest, and deletes unused files.

    Only the swap changes what readers see, so this can be killed at any point and run again.
    """
    log, staging = workspace.log, workspace.staging
    stored = log.read(Manifest.FILE)
    current = None if stored is None else Manifest.parse(stored, f"{log}/{Manifest.FILE}")
    if current != manifest and (current.fingerprint if current else None) != manifest.follows:
        raise ConflictError(f"Another run changed {log} while this one was working. Run it again.")

    names = {part.name for table in STORED_TABLES for part in manifest.partitions(table)}
    for name in sorted(names - _partitions(workspace)):
        if not staging.exists(name):
            raise SeqrankError(f"{name} is in neither {log} nor {staging}. Run the ingest step again.")
        log.upload(staging.local(name), name)
    if current != manifest:
        log.swap(Manifest.FILE, stored, manifest.dump())

    for name in _partitions(workspace) - names:
        log.remove(name)
    for table in STORED_TABLES:
        staging.remove(table)


def _partitions(workspace: Workspace) -> set[str]:
    return {f"{table}/{name}" for table in STORED_TABLES for name in (workspace.log / table).names()}
