"""Loads one input file into the DuckDB table `raw`, without interpreting its values."""

import itertools
import lzma
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.config.data import Format, Source
from seqrank.core.errors import InputError
from seqrank.core.schema import Table
from seqrank.ingest.duckdb_session import Session, literal, pattern, quoted
from seqrank.ingest.reading import dataset_formats, nested, partitions, text_files
from seqrank.ingest.reading.column_mapping import Column, find_column, normalize_name
from seqrank.ingest.reading.sources import InputFile

_FORMATS: dict[str, Format] = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
}
_UNSUPPORTED = (".xlsx", ".xls", ".ods", ".zip", ".tar", ".tgz", ".7z", ".avro", ".orc")
_CONVERTERS = {"python": dataset_formats.python_literal, "visits": dataset_formats.visit}


@dataclass
class RawTable:
    """Describes the table `raw`. Its rows are in the file's order, and `rowid` counts them."""

    name: str
    columns: list[Column] = field(default_factory=list)
    # Why each unreadable record was skipped, by its number below the header.
    malformed: dict[int, str] = field(default_factory=dict)
    copy: Path | None = None  # the file as plain text; None if its rows are not lines
    header: text_files.Header | None = None
    is_json: bool = False  # so it has a column only if some row has that key

    @property
    def unit(self) -> str:
        return "line" if self.copy else "row"

    def locate(
        self, db: Session, rows: Collection[int]
    ) -> Iterator[tuple[int | str, text_files.SourceLines]]:
        """Yields the line and text of these rows and of all malformed records, in file order.

        Each comes with its rowid, or with the reason why it is malformed.
        """
        if self.copy is None:
            db.connection.register("wanted", pa.table({"id": pa.array(list(rows), pa.int64())}))
            cells = ", ".join(f"coalesce({column.sql}::VARCHAR, '')" for column in self.columns)
            query = f"SELECT rowid, concat_ws(',', {cells}) FROM raw WHERE rowid IN (FROM wanted) ORDER BY 1"
            yield from ((row, text_files.SourceLines(row + 1, content)) for row, content in db.rows(query))
            return
        row, left = 0, len(rows) + len(self.malformed)
        # DuckDB skips empty lines, unless there is only one column.
        skips_empty = self.header is not None and len(self.header.names) > 1
        for number, record in enumerate(text_files.records(self.copy, self.header), 1):
            if not left:
                return
            if number in self.malformed:
                left -= 1
                if record.text.strip(" \t,;|"):
                    yield self.malformed[number], record
            elif record.text or not skips_empty:
                if row in rows:
                    left -= 1
                    yield row, record
                row += 1


def read(db: Session, file: InputFile, table: Table, source: Source, limit: int | None = None) -> RawTable:
    """Reads the first `limit` lines, or all. A file without even a header has no columns and no table."""
    name = PurePosixPath(file.name.lower())
    codec = text_files.CODECS.get(name.suffix)
    suffix = (name.with_suffix("") if codec else name).suffix
    if source.format is None and suffix in _UNSUPPORTED:
        raise InputError(f"{file.name}: {suffix} files are not read. Give CSV, JSON Lines or Parquet files.")
    kind = source.format or _FORMATS.get(suffix)
    path, copy = file.fetch(db.scratch), db.scratch / "plain"
    try:
        kind = kind or _format_by_content(path, codec)
        if kind == "parquet":
            return _complete(db, _parquet(db, file.name, path, limit), file, source)
        with (
            text_files.decoded(path, codec, source.encoding) as stream,
            text_files.plain(copy, "w") as target,
        ):
            # An array, or objects that span lines, cannot be cut at a line.
            whole = kind == "jsonl" and _is_one_document(path, codec, source.encoding)
            lines = itertools.islice(stream, limit)
            if convert := _CONVERTERS.get(kind):
                target.writelines(dataset_formats.as_json(convert, *line) for line in enumerate(lines, 1))
            elif limit and not whole:
                target.writelines(lines)
            else:
                shutil.copyfileobj(stream, target, 2**20)
        raw = RawTable(file.name, copy=copy)
        if kind == "csv":
            raw = _delimited(db, raw, copy, table, source)
        else:
            raw = _json_documents(db, file.name, copy, limit) if whole else _json_lines(db, raw, table)
            raw.is_json = True
        return _complete(db, raw, file, source)
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, duckdb.Error) as error:
        # A full disk or memory is not the file's fault.
        full = "No space left" in str(error) or isinstance(error, duckdb.OutOfMemoryException)
        if full:
            raise
        cause = str(error).splitlines()[0].replace(str(path), file.name)
        raise InputError(f"{file.name} cannot be read as {kind or 'text'}. Is it whole? {cause}") from error


def _format_by_content(path: Path, codec: str | None) -> Format:
    """Returns the format of a file whose name does not show it. Athena and Firehose write such files."""
    with text_files.decoded(path, codec, "utf-8-sig") as stream:
        start = stream.read(4096)
    if start.startswith("PAR1") and not codec:
        return "parquet"
    return "jsonl" if re.match(r'\s*(\[\s*)?\{\s*"', start) else "csv"


def _is_one_document(path: Path, codec: str | None, encoding: str) -> bool:
    """Whether a file is an array, or objects that span lines or follow each other on one line."""
    with text_files.decoded(path, codec, encoding) as stream:
        return bool(re.match(r'\s*(\[|\{\s*\n|\{.*\}\{"\w)', stream.read(2**16)))


def _complete(db: Session, raw: RawTable, file: InputFile, source: Source) -> RawTable:
    """Adds the nested columns, those that folders name, and those that the config makes of several."""
    if not raw.columns:
        return raw
    raw.columns = nested.flatten(db, raw.columns)
    own = {normalize_name(column.name) for column in raw.columns}
    for n, (name, value) in enumerate(partitions.folder_values(file.url).items()):
        if normalize_name(name) not in own:
            db.run(
                f"ALTER TABLE raw ADD f{n} VARCHAR DEFAULT ({'NULL' if value is None else literal(value)})"
            )
            may_be_field = partitions.may_be_field(name, file)
            raw.columns.append(Column(name, f"f{n}", in_folder=True, may_be_field=may_be_field))
    if isinstance(names := source.columns.item_id, tuple):
        plain = [column for column in raw.columns if not column.holds_objects]
        if found := [column for name in names if (column := find_column(plain, name, file.name))]:
            either = nested.coalesce(db, found, source.columns.name_of("item_id") or "")
            raw.columns = [*(column for column in raw.columns if column not in found), either]
    if isinstance(names := source.columns.timestamp, tuple):
        parts = [column for name in names if (column := find_column(raw.columns, name, file.name))]
        if len(parts) == len(names):
            joined = " || ' ' || ".join(f"trim({column.sql}::VARCHAR)" for column in parts)
            db.make("raw", f"SELECT *, {joined} AS joined FROM raw")
            whole = Column(source.columns.name_of("timestamp") or "", "joined")
            raw.columns = [*(column for column in raw.columns if column not in parts), whole]
    return _mark_clean_columns(db, raw)


def _mark_clean_columns(db: Session, raw: RawTable) -> RawTable:
    """Marks the columns whose values need no trimming or checking, so that parsing can skip that."""
    for place, column in enumerate(raw.columns):
        is_clean = digits = column.type == "VARCHAR"
        for (cells,) in (
            (each.columns for each in db.batches(f"SELECT {column.sql} FROM raw")) if is_clean else ()
        ):
            if (
                digits := digits
                and _all(pc.ascii_is_decimal(cells))
                and _all(pc.less(pc.binary_length(cells), 19))
            ):
                continue
            printable = pc.and_(pc.ascii_is_printable(cells), pc.not_equal(cells, ""))
            odd = (pc.starts_with(cells, " "), pc.ends_with(cells, " "), pc.match_substring(cells, "+"))
            if not (is_clean := _all(printable) and not any(pc.any(each).as_py() for each in odd)):
                break
        if column.type in ("INTEGER", "BIGINT"):
            is_clean, digits = True, db.value(f"SELECT min({column.sql}) >= 0 FROM raw") is True
        raw.columns[place] = replace(column, is_clean=is_clean, digits=digits)
    return raw


def _all(truths: pa.Array) -> bool:
    return bool(pc.all(truths, min_count=0).as_py())


def _parquet(db: Session, name: str, path: Path, limit: int | None) -> RawTable:
    stored = f"read_parquet({literal(pattern(path))}, hive_partitioning = false)"
    described = db.rows(f"DESCRIBE FROM {stored}")
    columns = [Column(title, f"c{n}", kind) for n, (title, kind, *_) in enumerate(described)]
    columns = [replace(column, type="VARCHAR") if column.type == "JSON" else column for column in columns]
    renamed = ", ".join(
        f"{quoted(column.name)}{'::VARCHAR' if column.type == 'VARCHAR' else ''} AS {column.sql}"
        for column in columns
    )
    db.make("raw", f"SELECT {renamed} FROM {stored} LIMIT {limit or 'NULL'}")
    return RawTable(name, [column for column in columns if not column.name.startswith("__index_level")])


def _delimited(db: Session, raw: RawTable, copy: Path, table: Table, source: Source) -> RawTable:
    raw.header = header = text_files.find_header(copy, table, source)
    if header is None:
        return raw
    if re.search("[\0\udc80-\udcff]", "".join(header.names)):
        raise InputError(
            f"{raw.name} is not text in the expected encoding. Set data.{table}.encoding or format."
        )
    raw.columns = [Column(name, f"c{n}") for n, name in enumerate(header.names) if name]
    _read_csv(db, raw, "raw", len(header.names), header, table)
    if source.quoted is None and header.delimiter in ("\t", "|") and _has_literal_quotes(db, raw, header):
        raw.header = replace(header, quoted=False)
        _read_csv(db, raw, "raw", len(header.names), raw.header, table)
    return raw


def _has_literal_quotes(db: Session, raw: RawTable, header: text_files.Header) -> bool:
    """Whether quote marks cost `raw` some lines that are whole rows if the marks are just text.

    If nearly every line starts with a quote mark, the file's writer does enclose values.
    """
    assert raw.copy
    if not raw.malformed and not db.value(
        "SELECT count(*) FROM raw WHERE contains(concat(*COLUMNS(*)), chr(10))"
    ):
        return False
    whole = enclosed = 0
    with text_files.plain(raw.copy) as file:
        for line in itertools.islice(file, header.lines, None):
            whole += line.count(header.delimiter) == len(header.names) - 1
            enclosed += line.startswith('"')
    return whole > db.value("SELECT count(*) FROM raw") and enclosed < 0.9 * whole


def _json_lines(db: Session, raw: RawTable, table: Table) -> RawTable:
    # Whole lines, so that each keeps its number. JSON never holds a bare control character.
    _read_csv(db, raw, "lines", 1, text_files.Header([], "\x01\x02", 0), table)
    is_object = "json_valid(c0) AND starts_with(ltrim(c0), '{')"
    broken = db.rows(f"SELECT rowid FROM lines WHERE trim(c0) <> '' AND NOT ({is_object})")
    raw.malformed |= {
        record.line: fault if isinstance(fault, str) else "the line is not a JSON object"
        for fault, record in raw.locate(db, {row for (row,) in broken})
    }
    db.connection.register("broken", pa.table({"id": pa.array([row for (row,) in broken], pa.int64())}))
    db.run("DELETE FROM lines WHERE rowid IN (FROM broken)")
    raw.columns = nested.from_documents(db, "(SELECT nullif(trim(c0), '') AS c0 FROM lines)")
    if broken and not raw.columns:
        raise InputError(f"{raw.name} is not JSON Lines, which has one whole JSON object on each line.")
    db.run("DROP TABLE lines")
    return raw


def _json_documents(db: Session, name: str, copy: Path, limit: int | None) -> RawTable:
    """Reads an array of objects, or objects that are not one to a line."""
    objects = f"read_json_objects({literal(pattern(copy))}, format = 'auto', hive_partitioning = false)"
    db.make("lines", f"SELECT json AS c0 FROM {objects} LIMIT {limit or 'NULL'}")
    if db.value("SELECT count(*) FROM lines WHERE NOT starts_with(c0, '{')"):
        raise InputError(f"{name} holds JSON values that are not objects. Each row must be one object.")
    raw = RawTable(name, nested.from_documents(db, "lines"))
    db.run("DROP TABLE lines")
    return raw


def _read_csv(
    db: Session, raw: RawTable, into: str, width: int, header: text_files.Header, table: Table
) -> None:
    assert raw.copy
    db.run("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    db.make(
        into,
        f"""FROM read_csv({literal(pattern(raw.copy))}, auto_detect = false, header = false,
            skip = {header.lines}, delim = {literal(header.delimiter)}, new_line = '\\n',
            quote = {literal(header.quote)}, escape = {literal(header.quote)}, hive_partitioning = false,
            columns = {{{", ".join(f"c{n}: 'VARCHAR'" for n in range(width))}}},
            max_line_size = {text_files.LONGEST_LINE}, buffer_size = {2 * text_files.LONGEST_LINE},
            store_rejects = true)""",
    )
    causes = {
        "MISSING COLUMNS": f"the line has fewer than {width} columns",
        "TOO MANY COLUMNS": f"the line has more than {width} columns",
        "UNQUOTED VALUE": "a quote mark is not closed, or is followed by more text "
        f"(if quote marks are part of the text, set data.{table}.quoted to false)",
        "INVALID ENCODING": f"the line is not in the expected encoding (set data.{table}.encoding)",
    }
    faults = db.rows("SELECT line, max(error_type)::VARCHAR FROM reject_errors GROUP BY line")
    raw.malformed = {line - header.lines: causes.get(fault, fault.lower()) for line, fault in faults}
