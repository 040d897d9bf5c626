"""Lists the files at a path, folder, glob or S3 URL."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import fsspec

from seqrank.core.documents import digest, file_digest
from seqrank.core.errors import InputError
from seqrank.core.storage.folder import Folder

# What writers leave beside their data: hidden files, markers such as _SUCCESS, unfinished uploads, notes.
_NOT_DATA = re.compile(r"(^|/)([._]|~\$|readme)|\.(crc|tmp|part|partial|md)$", re.IGNORECASE)


@dataclass(frozen=True)
class InputFile:
    name: str  # relative to the folder that was searched, so the same on any machine
    url: str
    content: str  # changes whenever its bytes do

    def fetch(self, scratch: Path) -> Path:
        if not self.url.startswith("s3://"):
            return Path(self.url)
        copy = scratch / "download"
        Folder(self.url).fs.get_file(self.url, str(copy))
        return copy


def local_file(path: Path, name: str | None = None) -> InputFile:
    try:
        return InputFile(name or path.name, str(path), file_digest(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def find(location: str) -> list[InputFile]:
    """Returns the data files by name. A folder or glob may match nothing; a plain path must exist."""
    place = Folder(location if "://" in location else Path(location).expanduser())
    try:
        root, found = _search(place.fs, place.path)
    except OSError as error:
        cause = "no such file or folder" if isinstance(error, FileNotFoundError) else error
        raise InputError(f"Cannot read {location}: {cause}.") from error
    files = []
    for path, details in sorted(found.items()):
        name = path.removeprefix(root).lstrip("/")
        if path != place.path and _NOT_DATA.search(name):
            continue
        if not place.is_local:
            if details["type"] == "file" and not path.endswith("/"):
                # The ETag identifies a file without downloading it.
                files.append(InputFile(name, f"s3://{path}", digest(details["ETag"], str(details["size"]))))
        elif not Path(path).is_dir():
            files.append(local_file(Path(path), name))
    return files


def _search(fs: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, dict]]:
    if fs.isdir(path):
        return path, fs.find(path, detail=True)
    if fs.exists(path) or not glob.has_magic(path):
        return str(PurePosixPath(path).parent), {path: fs.info(path)}
    root = next(parent for parent in PurePosixPath(path).parents if not glob.has_magic(str(parent)))
    return str(root), fs.glob(path, detail=True)
