"""Reads the columns that folders name, as in `events/behavior=view/dt=2024-03-13/part-0.parquet`."""

import re
from collections.abc import Collection
from dataclasses import replace
from urllib.parse import unquote

from seqrank.core.documents import digest
from seqrank.ingest.reading.column_mapping import normalize_name
from seqrank.ingest.reading.sources import InputFile

_FOLDER = re.compile(r"(?:^|/)([\w .%-]+)=([^/]*)(?=/)")
_NO_VALUE = ("", "__HIVE_DEFAULT_PARTITION__", "NULL")
# Folders that say when or how a file was written, and nothing about its rows.
_BOOKKEEPING = re.compile(
    r".*(date|time|timestamp|day|hour|minute|week|month|year|batch|run|partition|shard|bucket)(id)?"
    r"|dt|ds|ts|hr|[ymdh]|yyyy|mm|dd|hh|ymd|part|snapshot|version"
)


def folder_values(path: str) -> dict[str, str | None]:
    """Returns the value of each column that a folder of this path names."""
    return {
        unquote(name): None if value in _NO_VALUE else unquote(value) for name, value in _FOLDER.findall(path)
    }


def may_be_field(name: str, file: InputFile) -> bool:
    """Whether a folder's column can be an attribute or context without being listed in `fields`.

    Folders above the configured path cannot, since they have the same value for every file.
    """
    return name in folder_values(file.name) and not _BOOKKEEPING.fullmatch(normalize_name(name))


def kind_of(file: InputFile) -> tuple[str | None, ...]:
    """Returns the values of a file's folders, without those that only date or number it."""
    return tuple(value for name, value in folder_values(file.name).items() if may_be_field(name, file))


def identify(file: InputFile, ingested: Collection[str]) -> InputFile:
    """Makes the folders' values part of a file's content: equal bytes in two folders are different rows.

    A file that the log already has under its bytes alone keeps that identity.
    """
    values = folder_values(file.url)
    if not values or file.content in ingested:
        return file
    return replace(file, content=digest(file.content, *(f"{name}={each}" for name, each in values.items())))
