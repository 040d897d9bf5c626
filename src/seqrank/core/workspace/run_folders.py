"""The folder of a workspace's local runs, and the lock that keeps two commands out of it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from seqrank.core.documents import digest
from seqrank.core.errors import ConflictError
from seqrank.core.workspace import Workspace


@contextmanager
def runs_folder(workspace: Workspace) -> Iterator[Path]:
    """Yields the folder of local runs, under a lock that is freed however this process ends.

    Runs on an S3 workspace cannot see each other's locks. There, compare-and-swap on the log and the registry
    stops the later run.
    """
    remote = Path(tempfile.gettempdir(), f"seqrank-runs-{digest(str(workspace))}")
    runs = workspace.runs.local() if workspace.root.is_local else remote
    runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(runs / ".lock").acquire(timeout=0)
    except Timeout:
        raise ConflictError(f"Another run is using {workspace}. Wait for it to finish.") from None
    with lock:
        yield runs
