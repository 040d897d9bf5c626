"""Stored JSON with a format version."""

import hashlib
import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from seqrank.core.config.section import STORED
from seqrank.core.errors import SeqrankError


def digest(*parts: str | bytes | BaseModel) -> str:
    """A short name for some content."""
    hashed = hashlib.sha256()
    for part in parts:
        content = part.model_dump_json() if isinstance(part, BaseModel) else part
        hashed.update(hashlib.sha256(content.encode() if isinstance(content, str) else content).digest())
    return hashed.hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Record(BaseModel):
    """A part of a document."""

    model_config = ConfigDict(extra="forbid", protected_namespaces=(), defer_build=True)


class Document(Record):
    """A file that outlives the process that wrote it. `FILE` is its name inside a folder."""

    FILE: ClassVar[str]
    FORMAT: ClassVar[int] = 1

    def dump(self) -> bytes:
        content = {"format": self.FORMAT, **self.model_dump(mode="json")}
        return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"

    @classmethod
    def parse(cls, data: bytes, where: str | Path) -> Self:
        try:
            content = dict(json.loads(data))
            if (found := content.pop("format", None)) != cls.FORMAT:
                raise SeqrankError(
                    f"{where} has format {found}, and this seqrank reads format {cls.FORMAT}. "
                    "Use the release that wrote it, or a later one."
                )
            return cls.model_validate(content, context=STORED)
        except (ValueError, TypeError) as error:
            raise SeqrankError(f"{where} is unreadable; restore it from a backup. {error}") from error

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.FILE).write_bytes(self.dump())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.parse((folder / cls.FILE).read_bytes(), folder / cls.FILE)
