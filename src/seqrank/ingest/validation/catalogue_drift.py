"""Checks that new files of items or users do not replace much of what the log knew about them."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from seqrank.core.config.data import ChecksConfig
from seqrank.core.schema import COLUMNS, FieldKind, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import IngestedFile, Manifest, locate
from seqrank.ingest.duckdb_session import Session, quoted, scan
from seqrank.ingest.log.availability import current_availability
from seqrank.ingest.log.exclusions import is_excluded
from seqrank.ingest.validation.gx_runner import Rule, Validator
from seqrank.ingest.validation.results import DataCheck

FEWEST = 20  # with fewer known values, a field's share is too noisy to judge
FACTOR = 3  # a number counts as replaced if it grows or shrinks by more than this
AVAILABILITY = "available"
CHECK = "catalogue shift"


class CatalogueDrift:
    def __init__(
        self, db: Session, manifest: Manifest, table: Table, workspace: Workspace, into: Workspace | None
    ) -> None:
        self._db, self._manifest, self._table, self._places = db, manifest, table, (workspace, into)

    def checks(self, validator: Validator, config: ChecksConfig) -> Iterator[DataCheck]:
        """Yields a check for each field: most known items or users must keep their value."""
        manifest, table = self._manifest, self._table
        new = [
            each
            for each in manifest.deliveries
            if each.batch == manifest.batch and each.stats and each.stats.table == table
        ]
        accepted = [each for each in new if is_excluded(each.source, _content(each), config.accept_files)]
        if len(accepted) == len(new):
            return
        before = [each for each in manifest.deliveries if each.batch < manifest.batch] + accepted
        after = before + [each for each in new if each not in accepted]
        counts: list[tuple[Any, ...]] = [
            (name, *self._db.row(f"SELECT count(*), count(*) FILTER (kept) FROM ({query})"))
            for name, query in self._kept(before, after)
        ]
        fields = pd.DataFrame(counts, columns=["field", "known", "kept"])
        # Great Expectations skips nulls, so a field with too few known values is not judged.
        fields["share_kept"] = fields.kept / fields.known.where(fields.known >= FEWEST)
        failed = []
        if fields.share_kept.notna().any():
            rule = Rule.between(CHECK, "share_kept", low=max(1 - (config.catalogue_shift or 0), 0))
            failed = validator.check_aggregates(f"{table}_fields", [rule], fields)[0].unexpected
        for position, (name, known, kept) in enumerate(counts):
            passed = position not in failed if known >= FEWEST else None
            detail = _detail(name, table, known, kept, config, new[-1].label) if passed is False else ""
            yield DataCheck(name=CHECK, table=table, column=name, passed=passed, detail=detail)

    def _kept(self, before: list[IngestedFile], after: list[IngestedFile]) -> Iterator[tuple[str, str]]:
        """Yields each field's name, and SQL for whether each entity that had a value kept it."""
        db, table, entity = self._db, self._table, next(iter(COLUMNS[self._table]))
        fields = self._manifest.fields(table)
        for name, deliveries in (("earlier", before), ("later", after)):
            paths = [
                locate(part, *self._places)
                for each in deliveries
                if each.table == table
                for part in each.partitions
            ]
            db.make(
                name,
                f"""FROM {scan(table, fields, paths, numbered=True)} QUALIFY 1 = row_number() OVER (
                    PARTITION BY {entity} ORDER BY valid_from DESC NULLS LAST, _file DESC)""",
            )
        for name, kind in fields.items():
            if kind != "vector" and name not in self._manifest.unread.get(table, ()):
                old, new = (f"{each}.{quoted(name)}" for each in ("earlier", "later"))
                pairs = f"earlier JOIN later USING ({entity}) WHERE {old} IS NOT NULL"
                yield name, f"SELECT coalesce({_alike(old, new, kind)}, false) AS kept FROM {pairs}"
        if table == "items":
            was, now = (
                current_availability(self._manifest.model_copy(update={"deliveries": each}), *self._places)
                for each in (before, after)
            )
            pairs = f"{was} was JOIN {now} now USING (item_id) WHERE was.available AND NOT was.dropped"
            yield AVAILABILITY, f"SELECT now.available AND NOT now.dropped AS kept FROM {pairs}"


def _alike(old: str, new: str, kind: FieldKind) -> str:
    """SQL for whether the new value is close enough to the old one to count as kept."""
    if kind == "numeric":  # a count that was or becomes 0 has no ratio
        return f"{old} = 0 AND {new} IS NOT NULL OR {new} / {old} BETWEEN 1 / {FACTOR} AND {FACTOR}"
    return f"len({old}) = 0 OR list_has_any({old}, {new})" if kind == "multi" else f"{old} = {new}"


def _detail(name: str, table: Table, known: int, kept: int, config: ChecksConfig, label: str) -> str:
    what = "go off sale" if name == AVAILABILITY else "lose their value or get quite another"
    return (
        f"{1 - kept / known:.0%} of the {known:,} known {table} {what}; the limit is "
        f"{config.catalogue_shift:.0%} (checks.catalogue_shift). If that is real, add {label} to "
        "checks.accept_files."
    )


def _content(delivery: IngestedFile) -> str:
    return delivery.stats.content if delivery.stats else ""
