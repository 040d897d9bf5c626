"""Adding one file, or one set of typed rows, to the draft."""

import unicodedata
from collections.abc import Mapping, Sequence
from datetime import date

from seqrank.core.config.data import DataConfig, Source
from seqrank.core.documents import digest
from seqrank.core.errors import InputError
from seqrank.core.log import Delivery, Receipt
from seqrank.core.progress import log
from seqrank.core.schema import COLUMNS, FieldKind, Table
from seqrank.ingest import parse, reader, rejects, repeats, times, versions
from seqrank.ingest.draft import TIMED, Draft
from seqrank.ingest.fields import field_name
from seqrank.ingest.sources import InputFile
from seqrank.ingest.sql import Session, literal, literals, quoted


def reading_of(source: Source) -> str:
    """A digest of every setting that decides what a file's rows become."""
    return digest(source.model_dump_json(exclude={"path"}, exclude_defaults=True))


def deliver_file(draft: Draft, data: DataConfig, file: InputFile, source: Source, receipt: Receipt) -> None:
    db, table = draft.db, receipt.table
    raw = reader.read(db, file, table, source)
    if not raw.columns:
        _record(draft, table, file.name, receipt)
        return
    known = draft.manifest.fields("items" if table == "events" else table)
    receipts = (each.receipt for each in draft.manifest.deliveries if each.receipt and each.table == table)
    ignored = [name for earlier in receipts for name in earlier.ignored]
    layout = parse.lay_out(db, raw, table, source, known)
    parse.choose_fields(db, layout, known, ignored)
    _report_columns(layout, known, ignored)
    parse.parse(db, layout)
    if table in TIMED:
        receipt.excluded = drop_days(db, "parsed", "TRY(epoch_ms(timestamp))", data.exclude.days)
        faults = times.impossible(db, "(FROM parsed WHERE _fault IS NULL)", source, table, draft.span())
        fault = parse.first_fault(faults)
        db.run(f"UPDATE parsed SET _fault = {fault} WHERE _fault IS NULL AND {fault} IS NOT NULL")
    else:
        _flag_contradictions(db, table, layout.kinds)
    if "event_id" in layout.roles:
        _flag_reused_ids(draft)

    found = rejects.collect(db, raw)
    rejects.set_aside(db, found, draft.into.rejected, f"{table}-{file.content[:8]}.csv", data.max_rejected)
    receipt.rows, receipt.rejected, receipt.ignored = found.total, found.count, layout.ignored

    time = "timestamp" if table in TIMED else "valid_from"
    columns = f"* EXCLUDE (_row, _fault) REPLACE (epoch_ms({time}) AS {time})"
    db.make("clean", f"SELECT {columns} FROM parsed WHERE _fault IS NULL")
    db.run("DROP TABLE raw; DROP TABLE parsed")
    if table == "events":
        _unify_case(draft)
    deliver_rows(draft, table, file.name, layout.kinds, receipt)


def deliver_rows(
    draft: Draft, table: Table, name: str, fields: Mapping[str, FieldKind], receipt: Receipt | None
) -> None:
    """Stages what is new in the DuckDB table `clean`, which has the log's columns but no key."""
    db, span = draft.db, draft.span()
    since = receipt.since if receipt and receipt.since is not None else span[1] + 1 if span else None
    offered = db.value("SELECT count(*) FROM clean")
    if table not in TIMED:
        # A live row states only what changes; a file's row is the whole entity.
        distinct, sparse = "(SELECT DISTINCT * FROM clean)", receipt is None
        parts, every = versions.write_changes(draft, table, distinct, fields, since, sparse)
        delivery = _record(draft, table, name, receipt, partitions=parts, fields=every)
    else:
        if table == "events" and fields:
            versions.name_anonymous_items(db, "clean", fields)
        covered = repeats.keep_new(draft, table, "clean")
        own = {} if table == "events" else dict(fields)
        delivery = _record(
            draft, table, name, receipt, partitions=draft.write(table, "fresh", own), fields=own
        )
        if receipt:
            receipt.last = db.value("SELECT epoch_ms(max(timestamp)) FROM clean")
            receipt.covers = [earlier.receipt.content for earlier in covered if earlier.receipt]
    if receipt:
        receipt.repeated = max(0, offered - delivery.rows)
        receipt.since = None if table in TIMED else since
    if table == "events":
        delivery.behaviors = [each for (each,) in db.rows("SELECT DISTINCT behavior FROM fresh ORDER BY 1")]
    if table == "events" and fields:
        db.make("described", versions.described_items("fresh", fields))
        parts, every = versions.write_changes(draft, "items", "described", fields, None, sparse=True)
        if parts:
            _record(draft, "items", name, receipt, partitions=parts, fields=every)


def _record(draft: Draft, table: Table, name: str, receipt: Receipt | None, **content: object) -> Delivery:
    given = {"table": table, "source": name, "batch": draft.batch, "receipt": receipt, "partitions": []}
    delivery = Delivery.model_validate(given | content)
    draft.manifest.deliveries.append(delivery)
    return delivery


def _report_columns(layout: parse.Layout, known: Mapping[str, FieldKind], ignored: list[str]) -> None:
    setting = f"data.{layout.table}.fields"
    if left_out := [name for name in layout.ignored if name not in ignored]:
        within = "between the events of one item" if layout.table == "events" else "within one request"
        names = ", ".join(left_out)
        log.warning(
            "%s: left out %s, which varies %s. To read it, set %s.", layout.file, names, within, setting
        )
    wanted = map(field_name, layout.source.fields or {})
    absent = [name for name in wanted if name not in layout.spare and name not in known]
    if absent and not layout.spare:
        raise InputError(f"{layout.file} has none of the columns in {setting}: {', '.join(absent)}.")
    if absent:
        log.warning("%s has no column for %s, which %s names.", layout.file, ", ".join(absent), setting)


def drop_days(db: Session, rows: str, time: str, days: Sequence[date]) -> list[date]:
    """Deletes these days from a DuckDB table, and returns those that it had."""
    day = f"{time}::DATE"
    chosen = f"FROM {rows} WHERE list_contains({literals(days)}::DATE[], {day})"
    found = [each for (each,) in db.rows(f"SELECT DISTINCT {day} {chosen} ORDER BY 1")] if days else []
    if found:
        db.run(f"DELETE {chosen}")
    return found


def _flag_contradictions(db: Session, table: Table, fields: Mapping[str, FieldKind]) -> None:
    """Of two rows that describe one entity differently at one time, the lower in the file stands."""
    entity = next(iter(COLUMNS[table]))
    state = f"row(0{''.join(f', {quoted(name)}' for name in fields)})"
    cause = '" is described differently further down (add valid_from, or join its values into a list)'
    db.run(f"""
        UPDATE parsed SET _fault = '{entity} "' || {entity} || {literal(cause)} WHERE _row IN (
            SELECT _row FROM parsed WHERE _fault IS NULL
            QUALIFY {state} IS DISTINCT FROM
                first({state}) OVER (PARTITION BY {entity}, valid_from ORDER BY _row DESC)
        )""")


def _flag_reused_ids(draft: Draft) -> None:
    """Ids that start again in each file would make real events pass for repeats."""
    stored = draft.scan("events", draft.manifest.partitions("events"))
    cause = '" already names an event of another user (to do without ids, set data.events.ignore)'
    draft.db.run(f"""
        UPDATE parsed SET _fault = 'event_id "' || parsed.event_id || {literal(cause)} FROM (
            SELECT event_id, arg_min(user_id, _row) AS user_id FROM (
                SELECT event_id, user_id, _row FROM parsed WHERE _fault IS NULL
                UNION ALL SELECT event_id, user_id, -1 FROM {stored} SEMI JOIN parsed USING (event_id))
            GROUP BY event_id
        ) _first
        WHERE _first.event_id = parsed.event_id AND _first.user_id <> parsed.user_id AND _fault IS NULL""")


def _unify_case(draft: Draft) -> None:
    """`View` and `view` are one behaviour, spelled as the log spells it, or else as most rows do."""
    counted = draft.db.rows("SELECT behavior FROM clean GROUP BY 1 ORDER BY count(*) DESC, 1 DESC")
    given = [name for (name,) in counted]
    spelling: dict[str, str] = {}
    for name in [*(name for delivery in draft.manifest.deliveries for name in delivery.behaviors), *given]:
        spelling.setdefault(_folded(name), name)
    for name in given:
        if (usual := spelling[_folded(name)]) != name:
            draft.db.run(f"UPDATE clean SET behavior = {literal(usual)} WHERE behavior = {literal(name)}")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
