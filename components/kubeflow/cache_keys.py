"""Stores an uncached step's output under a hash of its content, so that KFP can cache the later steps.

KFP's cache key holds an input artifact's identity and not its content, and an uncached step makes a new
artifact each time. So later steps take the snapshot's URL, which changes with the content or the code.
"""

from datetime import timedelta
from pathlib import Path

from seqrank.components.runner.remote_artifacts import expire
from seqrank.core.code_digest import code_digest
from seqrank.core.documents import digest
from seqrank.core.errors import InputError
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace

SNAPSHOTS = ("manifest", "standing")  # the outputs that are passed on in this way
KEPT = timedelta(days=30)  # after its last write; KFP's "Retry" can resume a run for that long


def save_snapshot(workspace: Workspace, output: Path) -> str:
    """Stores the one JSON document in the folder `output`, and returns the snapshot's URL."""
    folder, [document] = workspace.root / "snapshots", output.glob("*.json")
    name = f"{digest(document.read_bytes(), code_digest())}-{document.name}"
    folder.upload(document, name)
    expire(folder, KEPT)
    return f"{folder}/{name}"


def open_snapshot(url: str, into: Path) -> Path:
    """Restores the step's output in the folder `into`, and returns that folder."""
    folder, _, name = url.rpartition("/")
    if (content := Folder(folder).read(name)) is None:
        raise InputError(f"The snapshot {url} is gone. Start a new run.")
    Folder(into).write(name.partition("-")[2], content)
    return into
