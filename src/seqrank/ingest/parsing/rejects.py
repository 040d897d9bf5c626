"""Lists a file's rejected rows, and stops the run if there are too many."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from seqrank.core.errors import InputError
from seqrank.core.progress import log
from seqrank.core.spreadsheet import escape_formulas
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace.erased_users import ErasedUsers
from seqrank.ingest.duckdb_session import Session
from seqrank.ingest.reading.reader import RawTable

# A file with the wrong layout is bad throughout, and listing all of it would help nobody.
MOST_LISTED = 100_000


@dataclass(frozen=True)
class Reject:
    line: int
    reason: str
    text: str


@dataclass(frozen=True)
class Rejects:
    raw: RawTable
    listed: list[Reject]
    count: int
    total: int  # rows in the file, good and bad

    def exceed(self, share: float) -> bool:
        return self.count > share * self.total

    def without(self, erasures: ErasedUsers) -> Rejects:
        """Blanks the text of lines that hold an erased user's id. They are still counted."""
        if not erasures.users:
            return self
        listed = [
            replace(each, text="") if any(word in erasures for word in _words(each.text)) else each
            for each in self.listed
        ]
        return replace(self, listed=listed)

    def first(self) -> str:
        where = f" {self.raw.unit} {self.listed[0].line}: {self.listed[0].reason}" if self.listed else ""
        return f"{self.raw.name}{where}."


def collect(db: Session, raw: RawTable) -> Rejects:
    """Returns the malformed records of `raw`, and the rows of the table `parsed` that have a fault."""
    total, count = db.row("SELECT count(*), count(_fault) FROM parsed")
    faulty = "SELECT _row, min(_fault) FROM parsed WHERE _fault IS NOT NULL GROUP BY _row"
    faults = dict(db.rows(f"{faulty} ORDER BY _row LIMIT {MOST_LISTED}"))
    listed = []
    for fault, record in raw.locate(db, faults) if faults or raw.malformed else ():
        # An unclosed quote joins the following lines to its record, and each of them is a lost row.
        lost = record.lines - (fault in faults)
        total, count = total + lost, count + lost
        listed.append(Reject(record.line, fault if isinstance(fault, str) else faults[fault], record.text))
    return Rejects(raw, listed[:MOST_LISTED], count, total)


def set_aside(db: Session, rejects: Rejects, folder: Folder, name: str, most: float) -> None:
    """Writes the list to `folder`, and raises if more than the share `most` of the file is bad."""
    if not rejects.count:
        folder.remove(name)
        return
    path = db.scratch / "rejected.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(["file", rejects.raw.unit, "reason", "content"])
        names, reasons, texts = (
            escape_formulas(
                pa.array([cell.encode(errors="backslashreplace") for cell in cells], pa.string())
            ).to_pylist()
            for cells in (
                [rejects.raw.name] * len(rejects.listed),
                [each.reason for each in rejects.listed],
                [each.text for each in rejects.listed],
            )
        )
        writer.writerows(zip(names, (each.line for each in rejects.listed), reasons, texts, strict=True))
    folder.upload(path, name)
    summary = (
        f"{rejects.first()} {rejects.count:,} of {rejects.total:,} rows are set aside in {folder}/{name}"
    )
    if rejects.exceed(most):
        raise InputError(f"{summary}, more than the {most * 100:g}% that data.max_rejected allows.")
    log.warning("%s.", summary)


def _words(line: str) -> Iterator[str]:
    cells = re.split(r"""[,;|\t"'{}\[\]]""", line.encode(errors="replace").decode())
    return (word.strip() for cell in cells for word in (cell, *re.split(r"[:\s]", cell)))
