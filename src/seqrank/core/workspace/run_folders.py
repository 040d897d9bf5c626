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
    """Holds a lock that ends with this process, however it ends.

    Runs on a remote workspace cannot see each other's locks. There the log's and the registry's
    compare-and-swap stop the later one.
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
