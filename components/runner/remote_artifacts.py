"""Moves a step's inputs, outputs and errors through object storage, for steps on other machines."""

import os
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from seqrank.core import clock
from seqrank.core.documents import Document
from seqrank.core.errors import SeqrankError
from seqrank.core.storage.folder import Folder

FAILURES = "failures"


class FailureRecord(Document):
    """Why a process stopped. A launcher such as torchrun reports only that it did."""

    at: int
    message: str
    exit_code: int | None  # None for an unexpected exception, which a retry may get past


@contextmanager
def uploading_output(out: Folder) -> Iterator[Path]:
    """Yields a local folder, and uploads it to `out` afterwards. On an error, uploads the error instead."""
    with tempfile.TemporaryDirectory(prefix="seqrank-") as scratch:
        try:
            yield Path(scratch)
            upload_tree(Path(scratch), out)
        except Exception as error:
            known = isinstance(error, SeqrankError)
            message = str(error) if known else traceback.format_exc().strip()
            failure = FailureRecord(
                at=clock.now(), message=message, exit_code=getattr(error, "exit_code", None)
            )
            with suppress(OSError):  # the storage itself may be what failed
                (out / FAILURES).write(f"{os.environ.get('RANK', 0)}.json", failure.dump())
            raise


def first_failure(out: Folder) -> FailureRecord | None:
    """Returns the failure that is most likely the cause: seqrank's own errors first, then the earliest.

    When one rank fails, the others then fail because they lost it.
    """
    folder = out / FAILURES
    found = [FailureRecord.parse(data, folder.url) for name in folder.names() if (data := folder.read(name))]
    return min(found, key=lambda each: (each.exit_code is None, each.at), default=None)


def upload_tree(source: Path, target: Folder) -> None:
    for file in source.rglob("*"):
        if file.is_file():
            target.upload(file, file.relative_to(source).as_posix())


def download_tree(source: Folder, target: Path) -> None:
    source.fs.get(f"{source.path}/", f"{target}/", recursive=True)


def expire(folder: Folder, kept: timedelta) -> None:
    """Removes each file or subfolder in which nothing has been written for longer than `kept`."""
    newest: dict[str, datetime] = {}
    for path, details in folder.fs.find(folder.path, detail=True).items():
        if details["type"] != "file":  # some servers keep an emptied folder, and list it
            continue
        name = Path(path).relative_to(folder.path).parts[0]
        written = details.get("LastModified") or datetime.fromtimestamp(details["mtime"], UTC)
        newest[name] = max(written, newest.get(name, written))
    for name, written in newest.items():
        if datetime.now(UTC) - written > kept:
            folder.remove(name)
