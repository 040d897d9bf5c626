"""Lists the files at a path, folder or glob, on a disk or in an object store."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import fsspec

from seqrank.core.config.data import Source
from seqrank.core.documents import file_digest
from seqrank.core.errors import InputError
from seqrank.core.schema import Table
from seqrank.core.source_locations import OBJECT_STORES, is_database, scheme_of
from seqrank.ingest.reading.object_stores import object_version, open_store, store_errors

# What writers leave beside their data: hidden files, markers such as _SUCCESS, unfinished uploads, notes.
_NOT_DATA = re.compile(
    r"(^|/)(\.|_(?![^/]*=[^/]*/)|~\$|readme)|\.(crc|tmp|part|partial|md)$|_\$folder\$$", re.IGNORECASE
)


@dataclass(frozen=True)
class InputFile:
    name: str  # relative to the folder that was searched, so the same on any machine
    url: str
    content: str  # changes whenever its bytes do

    def fetch(self, scratch: Path) -> Path:
        if (scheme := scheme_of(self.url)) == "file":
            return Path(self.url)
        copy = scratch / "download"
        with store_errors(self.url):
            open_store(scheme).get_file(self.url.partition("://")[2], str(copy))
        return copy


def local_file(path: Path, name: str | None = None) -> InputFile:
    try:
        return InputFile(name or path.name, str(path), file_digest(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def find(location: str) -> list[InputFile]:
    """Returns the data files by name. A folder or glob may match nothing; a plain path must exist."""
    scheme, place = scheme_of(location), location.split("://", 1)[-1]
    try:
        if scheme in OBJECT_STORES:
            with store_errors(location):
                root, found = _search(open_store(scheme), place := place.rstrip("/"))
        else:
            root, found = _search(
                fsspec.filesystem("file"), place := str(Path(place).expanduser().absolute())
            )
    except FileNotFoundError as error:
        raise InputError(f"Cannot read {location}: no such file or folder.") from error
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error}." if scheme == "file" else str(error)) from error
    files = []
    for path, details in sorted(found.items()):
        name = path.removeprefix(root).lstrip("/")
        if path != place and _NOT_DATA.search(name):
            continue
        if scheme in OBJECT_STORES:
            if details["type"] == "file" and not path.endswith("/"):
                files.append(InputFile(name, f"{scheme}://{path}", object_version(path, details)))
        elif not Path(path).is_dir():
            files.append(local_file(Path(path), name))
    return files


def sample(table: Table, source: Source, scratch: Path, rows: int) -> list[InputFile]:
    """Returns a source's files. For a database, it saves the query's first `rows` as a file in `scratch`."""
    if not is_database(source.path):
        return find(source.path or "")
    from seqrank.ingest.reading.database import SUFFIX, open_query

    with open_query(table, source) as query:
        path = scratch / f"{table}-query{SUFFIX}"
        content = query.save(query.rows(query.everything.limit(rows)), path)
    return [InputFile(path.name, str(path), content)]


def _search(fs: fsspec.AbstractFileSystem, path: str) -> tuple[str, dict[str, dict]]:
    if fs.isdir(path):
        return path, fs.find(path, detail=True)
    if fs.exists(path) or not glob.has_magic(path):
        return str(PurePosixPath(path).parent), {path: fs.info(path)}
    root = next(parent for parent in PurePosixPath(path).parents if not glob.has_magic(str(parent)))
    return str(root), fs.glob(path, detail=True)
