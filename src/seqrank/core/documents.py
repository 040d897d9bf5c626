"""Base classes for stored JSON documents with a format version, and content digests."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

from seqrank.core.config.section import STORED
from seqrank.core.errors import SeqrankError


def digest(*parts: str | bytes | BaseModel) -> str:
    """Returns the first 16 hex digits of a SHA-256 hash of the parts."""
    hashed = hashlib.sha256()
    for part in parts:
        content = part.model_dump_json() if isinstance(part, BaseModel) else part
        hashed.update(hashlib.sha256(content.encode() if isinstance(content, str) else content).digest())
    return hashed.hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stored_as(key: str) -> Any:
    """Marks a field whose JSON key differs from its name. Digests cover the keys, so they never change."""
    return Field(validation_alias=key, serialization_alias=key)


class Record(BaseModel):
    """A part of a document."""

    model_config = ConfigDict(
        extra="forbid",
        protected_namespaces=(),
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )


class Document(Record):
    """A versioned JSON file. `FILE` is its name in a folder, and `FORMAT` the newest format it can have."""

    FILE: ClassVar[str]
    FORMAT: ClassVar[int] = 1

    @property
    def written_format(self) -> int:
        return self.FORMAT

    @classmethod
    def upgrade(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Converts format 1 to the current one. Override it where newer keys' defaults would be wrong."""
        return content

    def dump(self) -> bytes:
        content = {"format": self.written_format, **self.model_dump(mode="json")}
        return json.dumps(content, indent=1, allow_nan=False).encode() + b"\n"

    @classmethod
    def parse(cls, data: bytes, where: str | Path) -> Self:
        try:
            content = dict(json.loads(data))
            if (found := content.pop("format", None)) not in range(1, cls.FORMAT + 1):
                raise SeqrankError(
                    f"{where} has format {found}, and this seqrank reads formats up to {cls.FORMAT}. "
                    "Use the release that wrote it, or a later one."
                )
            content = content if found == cls.FORMAT else cls.upgrade(content)
            return cls.model_validate(content, context=STORED)
        except (ValueError, TypeError) as error:
            raise SeqrankError(f"{where} is unreadable; restore it from a backup. {error}") from error

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.FILE).write_bytes(self.dump())

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.parse((folder / cls.FILE).read_bytes(), folder / cls.FILE)
