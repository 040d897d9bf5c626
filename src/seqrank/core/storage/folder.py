"""Durable folders, on a disk or in S3-compatible storage."""

import atexit
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import fsspec
from filelock import FileLock

from seqrank.core.documents import Document, digest
from seqrank.core.errors import ConflictError, InputError


class Folder:
    """A local folder or an S3 prefix.

    Every write is atomic: a reader sees the old file or the new one, even after a crash.
    """

    def __init__(self, url: str | Path) -> None:
        protocol, path = fsspec.core.split_protocol(str(url))
        if protocol not in (None, "file", "s3"):
            raise InputError(f"{url}: storage must be a local path or an s3:// URL.")
        self.is_local = protocol != "s3"
        self.path = str(Path(path).absolute()) if self.is_local else path.rstrip("/")
        self.url = self.path if self.is_local else f"s3://{self.path}"

    @classmethod
    def temporary(cls) -> Folder:
        """Creates a local folder that is deleted when the returned object is garbage collected."""
        folder = cls(tempfile.mkdtemp(prefix="seqrank-"))
        weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
        return folder

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        # Other processes write here too, so a cached listing would be wrong.
        return fsspec.filesystem("file" if self.is_local else "s3", use_listings_cache=False)

    def __truediv__(self, name: str) -> Folder:
        return Folder(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    def exists(self, name: str) -> bool:
        with self._s3_errors():
            return bool(self.fs.exists(f"{self.path}/{name}"))

    def names(self) -> list[str]:
        try:
            with self._s3_errors():
                paths = self.fs.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        # Some tools make an S3 "folder" by writing an empty object with its name.
        found = (Path(path).name for path in paths if path.rstrip("/") != self.path)
        return sorted(name for name in found if not name.startswith("."))

    def read(self, name: str) -> bytes | None:
        """Returns a file's bytes, or None if it is absent. Any other failure raises."""
        # s3fs would otherwise ask for the size first, and read a large file in parts of different versions.
        whole = {} if self.is_local else {"max_concurrency": 1}
        try:
            with self._s3_errors():
                return bytes(self.fs.cat_file(f"{self.path}/{name}", **whole))
        except FileNotFoundError:
            return None

    def read_all(self, names: Sequence[str]) -> list[bytes | None]:
        """Reads several files. On S3 it reads them concurrently, since each costs a round trip."""
        with ThreadPoolExecutor(1 if self.is_local else 32) as pool:
            return list(pool.map(self.read, names))

    def write(self, name: str, data: bytes) -> None:
        if self.is_local:
            with atomic_file(Path(self.path, name)) as draft:
                draft.write_bytes(data)
        else:
            with self._s3_errors():
                self.fs.pipe_file(f"{self.path}/{name}", data)

    def upload(self, source: Path, name: str) -> None:
        if self.is_local:
            with atomic_file(Path(self.path, name)) as draft:
                shutil.copyfile(source, draft)
        else:
            with self._s3_errors():
                self.fs.put_file(str(source), f"{self.path}/{name}")

    def upload_folder(self, source: Path, last: str) -> None:
        """Copies a flat folder in. The file `last` is copied last, so its presence marks a complete copy."""
        for file in sorted(source.iterdir(), key=lambda file: file.name == last):
            self.upload(file, file.name)

    @contextmanager
    def writable_dir(self) -> Iterator[Path]:
        """Yields a local directory whose files end up in this folder. This is not atomic."""
        if self.is_local:
            Path(self.path).mkdir(parents=True, exist_ok=True)
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="seqrank-") as scratch:
            yield Path(scratch)
            for file in filter(Path.is_file, Path(scratch).rglob("*")):
                self.upload(file, file.relative_to(scratch).as_posix())

    def local(self, name: str = "") -> Path:
        """Returns a local path for an immutable file, or for the whole folder, downloading it if need be."""
        if self.is_local:
            return Path(self.path, name)
        copy = self._copy / name
        for each in [name] if name else self.names():
            if not (file := copy if name else copy / each).exists():
                with atomic_file(file) as draft, self._s3_errors():
                    self.fs.get_file(f"{self.path}/{each}", str(draft))
        return copy

    def forget(self) -> None:
        """Frees the disk space of what `local` downloaded."""
        if not self.is_local:
            shutil.rmtree(self._copy, ignore_errors=True)

    @property
    def _copy(self) -> Path:
        """Where downloads go. It is nested like the bucket, so `forget` also frees the folders inside."""
        return _downloads().joinpath(*map(digest, self.path.split("/")))

    def remove(self, name: str) -> None:
        if self.exists(name):
            with suppress(FileNotFoundError), self._s3_errors():  # another process may be removing it too
                self.fs.rm(f"{self.path}/{name}", recursive=True)

    def load[D: Document](self, kind: type[D]) -> D | None:
        data = self.read(kind.FILE)
        return None if data is None else kind.parse(data, f"{self}/{kind.FILE}")

    def save(self, document: Document) -> None:
        self.write(document.FILE, document.dump())

    def swap(self, name: str, expected: bytes | None, data: bytes) -> None:
        """Compare-and-swap: writes only if the file still holds `expected` (None: is still absent)."""
        conflict = ConflictError(f"{self}/{name} was changed by another process.")
        if self.is_local:
            Path(self.path).mkdir(parents=True, exist_ok=True)
            with FileLock(Path(self.path, f".{name}.lock")):
                if self.read(name) != expected:
                    raise conflict
                self.write(name, data)
            return
        # The tag is read before the content, so a write between the two fails one check or the other.
        try:
            with self._s3_errors():
                tag = None if expected is None else self.fs.info(f"{self.path}/{name}")["ETag"]
        except FileNotFoundError:
            raise conflict from None
        if self.read(name) != expected:
            raise conflict
        # If a write's reply is lost, its retry is refused although the write succeeded.
        if not self._put_if(name, tag, data) and self.read(name) != data:
            raise conflict

    def require_conditional_writes(self) -> None:
        """Raises if the S3 server ignores conditional writes, which would let two racing runs both win."""
        name = f".{uuid.uuid4().hex}.probe"
        if not self.is_local:
            self.write(name, b"probe")
            ignored = self._put_if(name, None, b"probe") or self._put_if(name, '"0"', b"probe")
            self.remove(name)
            if ignored:
                raise InputError(
                    f"The server of {self} ignores conditional writes, which the registry needs."
                )

    def _put_if(self, name: str, tag: str | None, data: bytes) -> bool:
        """Writes if the object has this ETag, or is absent when `tag` is None. Returns whether it did."""
        bucket, key, _ = self.fs.split_path(f"{self.path}/{name}")
        condition = {"IfNoneMatch": "*"} if tag is None else {"IfMatch": tag}
        with self._s3_errors():
            try:
                self.fs.call_s3("put_object", Bucket=bucket, Key=key, Body=data, **condition)
            except OSError as error:
                if _s3_code(error) in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                    return False
                raise
        return True

    @contextmanager
    def _s3_errors(self) -> Iterator[None]:
        """Adds the location to S3's errors, and keeps a missing bucket from looking like an empty folder."""
        if self.is_local:
            yield
            return
        from botocore.exceptions import BotoCoreError, NoCredentialsError

        try:
            yield
        except (PermissionError, NoCredentialsError) as error:
            advice = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            raise PermissionError(f"No access to {self}: {str(error).rstrip('.')}. {advice}") from error
        except FileNotFoundError as error:
            if _s3_code(error) == "NoSuchBucket":
                raise InputError(f"{self}: there is no such bucket.") from error
            raise
        except (OSError, BotoCoreError) as error:
            raise OSError(f"Storage at {self} failed: {error}") from error


def forget_downloads() -> None:
    shutil.rmtree(_downloads(), ignore_errors=True)
    _downloads.cache_clear()


def _s3_code(error: OSError) -> str | None:
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yields a temporary path, and then syncs that file and renames it to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        _flush(draft)
        draft.replace(target)
        _flush(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@cache
def _downloads() -> Path:
    folder = tempfile.mkdtemp(prefix="seqrank-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
