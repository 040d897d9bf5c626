"""Decompresses and decodes text files, finds their header, and splits them into records."""

import csv
import io
import itertools
import lzma
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import pyarrow as pa

from seqrank.core.config.data import Source
from seqrank.core.schema import Table
from seqrank.ingest.reading.column_mapping import REQUIRED, alias_rank, normalize_name

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4", ".xz": "xz"}
DELIMITERS = (",", "\t", ";", "|")
LONGEST_LINE = 16 * 2**20
_HEADER_WITHIN = 50


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    lines: int  # up to and including the header
    quoted: bool = True

    @property
    def quote(self) -> str:
        """Files with a separator such as `::` have no quoting: a quote mark is part of the text."""
        return '"' if self.quoted and len(self.delimiter) == 1 else ""


@dataclass(frozen=True)
class SourceLines:
    """A record's text, its first line number, and how many lines it spans."""

    line: int
    text: str
    lines: int = 1


@contextmanager
def decoded(path: Path, codec: str | None, encoding: str) -> Iterator[IO[str]]:
    """Opens a file as text. Bytes that do not decode are kept, so that only their rows are rejected."""
    with (
        lzma.open(path) if codec == "xz" else pa.input_stream(str(path), compression=codec) as binary,
        io.TextIOWrapper(binary, encoding, errors="surrogateescape") as stream,
    ):
        yield stream


def plain(path: Path, mode: str = "r") -> IO[str]:
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="\n")


def find_header(path: Path, table: Table, source: Source) -> Header | None:
    """Returns the line that names the required columns, or else the first that is as wide as the rows.

    So a title above the header is skipped.
    """
    with plain(path) as file:
        lines = list(itertools.islice(file, _HEADER_WITHIN))
    candidates = [
        Header(_cells(line, delimiter), delimiter, number, source.quoted is not False)
        for number, line in enumerate(lines, 1)
        if line.strip()
        for delimiter in ([source.delimiter] if source.delimiter else DELIMITERS)
    ]
    if not candidates:
        return None
    if names := source.names:
        fitting = min(candidates, key=lambda candidate: abs(len(candidate.names) - len(names)))
        return replace(fitting, names=list(names), lines=0)
    shapes = Counter((each.delimiter, len(each.names)) for each in candidates if len(each.names) > 1)
    delimiter, width = max(shapes, key=lambda shape: (shapes[shape], shape[1]), default=(DELIMITERS[0], 1))
    roles = REQUIRED[table]
    wanted = {normalize_name(name) for role in roles for name in (role, source.columns.name_of(role) or role)}

    def likeness(header: Header) -> tuple[int, bool, bool, int]:
        aliases = sum(any(alias_rank(role, name) is not None for name in header.names) for role in roles)
        filled = sum(map(bool, header.names))
        is_full = header.delimiter == delimiter and len(header.names) >= width and filled * 2 > width
        # One alias proves nothing, since a value such as "product" can be one.
        return len(wanted & set(map(normalize_name, header.names))), aliases > 1, is_full, -header.lines

    return max(candidates, key=likeness)


def records(path: Path, header: Header | None) -> Iterator[SourceLines]:
    """Every record below the header, empty lines included. A quoted value may span lines."""
    with plain(path) as file:
        lines = itertools.islice(enumerate(file, 1), header.lines if header else 0, None)
        opens = _open_quote(header.delimiter) if header and header.quote else None
        for number, line in lines:
            parts = [line]
            unclosed = opens and '"' in line and opens.fullmatch(line)
            while opens and unclosed and (following := next(lines, None)):
                parts.append(following[1])
                unclosed = opens.fullmatch('"' + following[1])
            yield SourceLines(number, "".join(parts).removesuffix("\n"), len(parts))


def _open_quote(delimiter: str) -> re.Pattern[str]:
    """Matches a line that ends inside a quoted value."""
    mark, inside = re.escape(delimiter), '(?:[^"]|"")*+'
    return re.compile(f'(?:(?: ?"{inside}"|(?! ?"))[^{mark}]*+{mark})*+ ?"{inside}')


def _cells(line: str, delimiter: str) -> list[str]:
    if len(delimiter) > 1:
        return [cell.strip() for cell in line.split(delimiter)]
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]
