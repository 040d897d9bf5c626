"""Staging new data: everything that ingest does, short of changing the log."""

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from seqrank.core.config.data import DataConfig, ShopConfig, Source
from seqrank.core.documents import digest
from seqrank.core.errors import InputError
from seqrank.core.log import Delivery, Manifest, Receipt
from seqrank.core.progress import log, task
from seqrank.core.schema import COLUMNS, DEFAULT_BEHAVIOR, FieldKind, Table
from seqrank.core.workspace import Workspace
from seqrank.ingest import retract, shop, sources
from seqrank.ingest.deliver import deliver_file, deliver_rows, drop_days, reading_of
from seqrank.ingest.draft import TIMED, Draft
from seqrank.ingest.presets import source_of
from seqrank.ingest.sources import InputFile
from seqrank.ingest.sql import column_types, literal, quoted, session

# Catalogues come first, so that an undated change to one applies to the events that arrive with it.
ORDER: tuple[Table, ...] = ("items", "users", "events", "impressions")


@dataclass(frozen=True)
class _Offer:
    """A file that a source holds now."""

    table: Table
    file: InputFile
    source: Source

    @property
    def id(self) -> retract.FileId:
        return self.table, self.file.content


def stage(data: DataConfig, base: Manifest, workspace: Workspace, into: Workspace) -> Manifest:
    """`base` with whatever the sources hold that it lacks. Reads `workspace`; writes only to `into`."""
    with session() as db:
        draft = Draft(db, base, workspace, into)
        draft.manifest.attribution = data.attribution
        draft.manifest.excluded_days = sorted(set(data.exclude.days))
        offers = _offers(draft, data)
        readings = {offer.id: reading_of(offer.source) for offer in offers}
        replaced = retract.retract_files(draft, readings, data.exclude)
        retract.retract_days(draft, data.exclude.days)

        start = len(draft.manifest.deliveries)
        for offer in offers:
            if not _is_held(offer, draft.manifest):
                since = replaced[offer.id].since if offer.id in replaced else None
                receipt = Receipt(
                    table=offer.table, content=offer.file.content, reading=readings[offer.id], since=since
                )
                _deliver(draft, data, offer, receipt)
        if offers and not replaced and _only_repeats(draft.manifest.deliveries[start:]):
            del draft.manifest.deliveries[start:]
            log.warning('Check "new rows": the files given add nothing to the log.')
        return draft.finish()


def stage_rows(
    tables: Mapping[Table, pa.Table],
    source: str,
    base: Manifest,
    workspace: Workspace,
    into: Workspace,
    journal_offset: str | None = None,
) -> Manifest:
    """Like `stage`, for rows in the log's columns and types. Optional columns may be absent.

    Any other column is a field. Keys are worked out afresh.
    """
    with session() as db:
        draft = Draft(db, base, workspace, into)
        draft.manifest.journal_offset = journal_offset or base.journal_offset
        start = len(draft.manifest.deliveries)
        for table in ORDER:
            if (rows := tables.get(table)) is None or not rows.num_rows:
                continue
            known = draft.manifest.fields("items" if table == "events" else table)
            extra = (each for each in rows.schema if each.name not in COLUMNS[table])
            fields = {
                each.name: known.get(each.name) or _kind_of(each.type)
                for each in extra
                if rows[each.name].null_count < rows.num_rows
            }
            db.connection.register("given", rows)
            typed = (
                _typed(rows, name, kind)
                for name, kind in column_types(table, fields).items()
                if name != "key"
            )
            db.make("clean", f"SELECT {', '.join(typed)} FROM given")
            if table in TIMED:
                drop_days(db, "clean", "timestamp", base.excluded_days)
            deliver_rows(draft, table, source, fields, None)
        draft.manifest.deliveries[start:] = [each for each in draft.manifest.deliveries[start:] if each.rows]
        return draft.finish()


def _offers(draft: Draft, data: DataConfig) -> list[_Offer]:
    offers = _simulated(draft, data.simulate) if data.simulate and not data.events.path else []
    for table in ORDER:
        source = source_of(data, table)
        offers += [
            _Offer(table, file, source)
            for file in (sources.find(source.path) if source.path else [])
            if not retract.is_excluded(file.name, file.content, data.exclude.files)
        ]
    return sorted(offers, key=lambda offer: ORDER.index(offer.table))


def _is_held(offer: _Offer, manifest: Manifest) -> bool:
    """A catalogue that is overwritten can return to an earlier content, and that is a change."""
    filed = [
        (each.source, each.receipt.content)
        for each in manifest.deliveries
        if each.receipt and each.receipt.table == offer.table
    ]
    same_name = [content for name, content in filed if name == offer.file.name]
    if same_name and offer.table not in TIMED:
        return same_name[-1] == offer.file.content
    return any(content == offer.file.content for _, content in filed)


def _deliver(draft: Draft, data: DataConfig, offer: _Offer, receipt: Receipt) -> None:
    file = offer.file
    try:
        with task(f"Reading {file.name}"):
            deliver_file(draft, data, file, offer.source, receipt)
    except InputError as error:
        if (offer.source.path or file.name).endswith(file.name):
            raise
        label = f"{file.name}@{file.content[:8]}"
        raise InputError(f"{error} To go on without this file, add {label} to data.exclude.files.") from error


def _only_repeats(deliveries: list[Delivery]) -> bool:
    """A file without rows is no repeat: it is kept, for validation to judge."""
    return all(
        not each.rows and each.receipt and (each.receipt.rows or each.receipt.excluded) for each in deliveries
    )


def _simulated(draft: Draft, config: ShopConfig) -> list[_Offer]:
    """More days of the same shop extend the log. Another shop replaces it."""
    name = f"simulated-shop-{digest(config.model_dump_json(exclude={'days'}))[:8]}.parquet"
    content, manifest = digest(config), draft.manifest
    manifest.simulated = True
    manifest.deliveries = [
        each
        for each in manifest.deliveries
        if each.source == name or not each.source.startswith("simulated-shop-")
    ]
    if any(each.receipt and each.receipt.content == content for each in manifest.deliveries):
        return []
    paths = shop.simulate(config, draft.db.scratch / "shop")
    return [_Offer(table, InputFile(name, str(path), content), Source()) for table, path in paths.items()]


def _kind_of(kind: pa.DataType) -> FieldKind:
    return "multi" if pa.types.is_list(kind) else "numeric" if pa.types.is_floating(kind) else "categorical"


def _typed(rows: pa.Table, name: str, kind: str) -> str:
    value = quoted(name) if name in rows.column_names else "NULL"
    if kind == "TIMESTAMP" and value != "NULL" and pa.types.is_integer(rows[name].type):
        value = f"epoch_ms({value})"
    if name == "behavior":
        value = f"coalesce({value}, {literal(DEFAULT_BEHAVIOR)})"
    return f"{value}::{kind} AS {quoted(name)}"
