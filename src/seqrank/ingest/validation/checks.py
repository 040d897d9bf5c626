"""Runs every check that new data must pass before it joins the log."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from seqrank.core.clock import DAY, format_time, to_datetime
from seqrank.core.config.data import ChecksConfig
from seqrank.core.executor import TaskResources
from seqrank.core.schema import TABLES, FieldKind, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import TIMED, IngestedFile, Manifest, locate
from seqrank.features.data.arrays import even_edges
from seqrank.ingest.duckdb_session import Session, column_types, quoted, scan, session, view_log
from seqrank.ingest.labels.attribution import ClickRule, labelled_impressions, orphan_clicks
from seqrank.ingest.validation.catalogue_drift import CatalogueDrift
from seqrank.ingest.validation.daily_drift import DailyMetric, NewDays
from seqrank.ingest.validation.gx_runner import EXAMPLES, Rule, Validator, verify
from seqrank.ingest.validation.results import DataCheck, DataChecks

CHUNK_ROWS = 5_000_000  # the most rows that one of the user's expectations sees at once


class RowRule(NamedTuple):
    """A condition that no row may meet."""

    check: str
    column: str
    name: str  # of the column that counts such rows for each day
    fault: str  # the condition, in SQL
    meaning: str


def _present(*columns: str) -> list[RowRule]:
    return [
        RowRule("required value", each, f"missing_{each}", f"{each} IS NULL", "have none") for each in columns
    ]


ROW_RULES: dict[Table, list[RowRule]] = {
    "events": [
        *_present("user_id", "item_id", "timestamp"),
        RowRule("dwell", "dwell", "negative_dwell", "dwell < 0", "are negative"),
    ],
    "impressions": [
        *_present("user_id", "item_id", "timestamp"),
        RowRule("label", "label", "invalid_label", "label NOT IN (0, 1)", "are not 0 or 1"),
    ],
    "items": _present("item_id"),
    "users": _present("user_id"),
}


def run_checks(
    config: ChecksConfig,
    manifest: Manifest,
    workspace: Workspace,
    into: Workspace | None = None,
    resources: TaskResources | None = None,
    save_in: Path | None = None,
) -> DataChecks:
    """Checks the manifest's newest batch, and returns the results without raising for a failed check.

    DuckDB reduces the log to small tables, with one row for each day, file or field. Great Expectations runs
    a suite on each of them. With `save_in`, the suites, tables and results are saved in that folder.
    """
    custom = [(each.table, Rule(each.type, each.type, each.kwargs)) for each in config.expectations]
    for _, rule in custom:
        verify(rule)
    batch = [delivery for delivery in manifest.deliveries if delivery.batch == manifest.batch]
    validator = Validator(save_in)
    found = DataChecks(files=list(dict.fromkeys(each.label for each in batch if each.stats)))
    with session(resources) as db:
        view_log(db, manifest, workspace, into)
        if manifest.partitions("impressions"):
            _attribute(db, ClickRule.of(manifest), found)
        for table in TABLES:
            if not (delivered := [delivery for delivery in batch if delivery.table == table]):
                continue
            parts = [part for delivery in delivered for part in delivery.partitions]
            paths = {locate(part, workspace, into): part.rows for part in parts}
            rows = _NewRows(db, validator, table, manifest.fields(table), paths)
            found.checks += [
                _has_rows(validator, table, delivered, manifest),
                *rows.check_values(ROW_RULES[table]),
            ]
            if paths and (rules := [rule for where, rule in custom if where == table]):
                validator.add_suite(f"{table}_custom", rules)
                found.checks += map(rows.check_custom, rules)
            if table == "impressions" and any(delivery.stats for delivery in delivered):
                found.checks.append(_has_clicks(db, validator))
            if table in TIMED:
                found.checks += _day_checks(rows, NewDays(db, manifest, table, config))
            elif config.catalogue_shift:
                found.checks += CatalogueDrift(db, manifest, table, workspace, into).checks(validator, config)
    found.checks += _impressions_go_on(validator, manifest, config)
    return found


class _NewRows:
    """Checks the rows that a batch adds to a table. `paths` maps each new partition to its row count."""

    def __init__(
        self,
        db: Session,
        validator: Validator,
        table: Table,
        fields: Mapping[str, FieldKind],
        paths: Mapping[Path, int],
    ) -> None:
        self.db, self.validator, self.table, self.fields, self.paths = db, validator, table, fields, paths
        self.columns = [name for name in column_types(table, fields) if name != "key"]

    def check_values(self, rules: Sequence[RowRule]) -> Iterator[DataCheck]:
        """Counts each day's rows that break each rule, and expects none."""
        rows = scan(self.table, self.fields, [*self.paths])
        time = "timestamp" if self.table in TIMED else "valid_from"
        faults = ", ".join(f"count(*) FILTER ({rule.fault}) AS {rule.name}" for rule in rules)
        days = self.db.run(
            f"SELECT {time}::DATE AS day, count(*) AS rows, {faults} FROM {rows} GROUP BY 1 ORDER BY 1"
        ).df()
        suite = [Rule.between(rule.check, rule.name, high=0) for rule in rules]
        outcomes = self.validator.check_aggregates(f"{self.table}_values", suite, days)
        for rule, outcome in zip(rules, outcomes, strict=True):
            check = DataCheck(name=rule.check, table=self.table, column=rule.column, passed=outcome.passed)
            if not outcome.passed:
                check.detail = f"{days[rule.name].sum():,} rows {rule.meaning}."
                check.examples = self.examples(f"{rows} WHERE {rule.fault}")
            yield check

    def check_custom(self, rule: Rule) -> DataCheck:
        """Runs one of the user's expectations on the rows themselves, a chunk at a time.

        It may be about a mean or a share, so the chunks are few and large.
        """
        given = rule.kwargs
        check = DataCheck(name=rule.check, table=self.table, column=given.get("column"), passed=False)
        named = [given[key] for key in ("column", "column_A", "column_B") if key in given]
        named += given.get("column_list") or []
        if unknown := [name for name in named if name not in self.columns]:
            detail = f"there is no such column. The columns are {', '.join(self.columns)}."
            return check.model_copy(update={"column": unknown[0], "detail": detail})
        needed = named if named and "row_condition" not in given else self.columns
        sizes = np.array([*self.paths.values()])
        even = sizes.sum() / -(-sizes.sum() // CHUNK_ROWS)
        for paths in np.split(np.array([*self.paths]), even_edges(sizes, even)):
            self.db.make("chunk", f"FROM {scan(self.table, self.fields, paths.tolist())}")
            frame = self.db.table(
                f"SELECT {', '.join(map(quoted, dict.fromkeys(needed)))} FROM chunk"
            ).to_pandas()
            outcome = self.validator.check_rows(self.table, rule, frame)
            if not outcome.passed:
                arguments = ", ".join(f"{key}={value}" for key, value in given.items() if key != "column")
                count = outcome.count
                seen = f"observed {outcome.observed}" if count is None else f"{count:,} rows do not"
                check.detail = f"{rule.type}({arguments}), but {seen}."
                check.examples = self.examples(
                    f"chunk WHERE list_contains({[*map(int, outcome.unexpected)]}, rowid)"
                )
                return check
        return check.model_copy(update={"passed": True})

    def examples(self, rows: str) -> list[str]:
        """Formats the first few of these rows for a message."""
        cells = ", ".join(f"{quoted(name)}::VARCHAR" for name in self.columns)
        found = self.db.rows(f"SELECT {cells} FROM {rows} ORDER BY ALL LIMIT {EXAMPLES}")
        pairs = (zip(self.columns, row, strict=True) for row in found)
        return [", ".join(f"{name}={value}" for name, value in row if value is not None) for row in pairs]


def _attribute(db: Session, rule: ClickRule, found: DataChecks) -> None:
    """Replaces the view `impressions` by one with attributed labels, and counts what stays unmatched."""
    if not db.value("SELECT count(*) FROM impressions WHERE label IS NULL"):
        return
    covered = "clicked_at >= (SELECT min(timestamp) FROM impressions)"
    found.orphan_clicks = db.value(f"SELECT count(*) FROM ({orphan_clicks(rule)}) WHERE {covered}")
    db.make("labelled", f"SELECT * EXCLUDE (clicked_at) FROM ({labelled_impressions(rule)})")
    db.run("CREATE OR REPLACE VIEW impressions AS FROM labelled")
    found.pending = db.value("SELECT count(*) FROM labelled WHERE label IS NULL")


def _has_rows(
    validator: Validator, table: Table, delivered: list[IngestedFile], manifest: Manifest
) -> DataCheck:
    """Expects rows in the table, and in the batch's files taken together.

    Checks of values all pass on an empty table. One empty file among several is normal.
    """
    # Live rows must not hide that an export is empty.
    delivered = [each for each in delivered if each.stats and each.stats.table == table] or delivered
    new = set(map(id, delivered))
    files = pd.DataFrame(
        [
            (each.label, each.batch, each.rows, _rows_read(each) if id(each) in new else 0)
            for each in manifest.deliveries
            if each.table == table
        ],
        columns=["file", "batch", "rows_in_log", "rows_read_now"],
    )
    suite = [Rule.between("has rows", each, low=1, of="sum") for each in ("rows_in_log", "rows_read_now")]
    passed = all(each.passed for each in validator.check_aggregates(f"{table}_files", suite, files))
    detail = "" if passed else f"{', '.join(each.label for each in delivered[:5])} has no rows."
    return DataCheck(name="has rows", table=table, passed=passed, detail=detail)


def _rows_read(delivery: IngestedFile) -> int:
    """Includes rows that were dropped on purpose. Those of an excluded day are not counted, so it adds 1."""
    stats = delivery.stats
    skipped = stats.erased + stats.without_user + stats.without_item + len(stats.excluded) if stats else 0
    return delivery.rows + skipped + (stats.repeated if stats else 0)


def _has_clicks(db: Session, validator: Validator) -> DataCheck:
    """Expects a click somewhere in the log. The click rate of each new day is a separate check."""
    days = db.run("""
        SELECT timestamp::DATE AS day, count(*) AS rows, count(label) AS labelled,
            count(*) FILTER (label = 1) AS clicks
        FROM impressions GROUP BY 1 ORDER BY 1""").df()
    suite = [Rule.between("has clicks", "clicks", low=1, of="sum")]
    passed = validator.check_aggregates("impressions_clicks", suite, days)[0].passed
    detail = f"none of {days.labelled.sum():,} labelled impressions was clicked."
    if unlabelled := days.rows.sum() - days.labelled.sum():
        detail += f" Another {unlabelled:,} have no label, because the events do not cover their time."
    return DataCheck(
        name="has clicks", table="impressions", column="label", passed=passed, detail="" if passed else detail
    )


def _impressions_go_on(validator: Validator, manifest: Manifest, config: ChecksConfig) -> Iterator[DataCheck]:
    """Expects that no file of events ends long after the newest impressions.

    Otherwise every run would train on the same labels, and no other check would notice.
    """
    allowed, newest = config.max_impressions_gap_days, manifest.spans.get("impressions", (None, None))[1]
    files = pd.DataFrame(
        [
            (each.label, each.batch, each.stats.last)
            for each in manifest.deliveries
            if each.table == "events" and each.stats and each.stats.last is not None
        ],
        columns=["file", "batch", "end"],
    )
    if (
        not allowed
        or newest is None
        or not manifest.learns_from("impressions")
        or manifest.batch not in files.batch.array
    ):
        return
    check = DataCheck(name="impressions go on", table="impressions", column="timestamp", passed=True)
    if to_datetime(now := int(files.end.max())).date() not in config.accept_days:
        # The lead that the events had when impressions last came counts as normal for this site.
        came = max(each.batch for each in manifest.deliveries if each.table == "impressions" and each.rows)
        files["days_ahead"] = (files.end - max([newest, *files.end[files.batch <= came]])) / DAY
        files["end"] = pd.to_datetime(files.end, unit="ms")
        suite = [Rule.between(check.name, "days_ahead", high=allowed)]
        check.passed = validator.check_aggregates("impressions_lag", suite, files)[0].passed
    if not check.passed:
        check.detail = (
            f"the events go on to {format_time(now)}, {files.days_ahead.max():.1f} days further than when "
            f"impressions last came, which end at {format_time(newest)}; the limit is {allowed:g} "
            "(checks.max_impressions_gap_days)."
        )
    yield check


def _day_checks(rows: _NewRows, days: NewDays) -> Iterator[DataCheck]:
    """Runs one suite on a table with a row for each new day and a column for each metric."""
    metrics = list(days.metrics())
    limited = [each for each in metrics if len(each.values) and (each.low or each.high)]
    table = pd.DataFrame({each.name: each.values for each in limited}, dtype=float).sort_index()
    outcomes = []
    if limited:
        table.insert(0, "day", pd.to_datetime(table.index, unit="D"))
        suite = [Rule.between(each.check, each.name, each.low, each.high) for each in limited]
        outcomes = rows.validator.check_aggregates(f"{rows.table}_days", suite, table)
    for name, column in dict.fromkeys((each.check, each.column) for each in metrics):
        results = [pair for pair in zip(limited, outcomes, strict=True) if pair[0].check == name]
        check = DataCheck(name=name, table=rows.table, column=column, passed=True if results else None)
        if failures := [(metric, outcome) for metric, outcome in results if not outcome.passed]:
            metric, outcome = failures[0]
            bad_days = table.index[outcome.unexpected[:EXAMPLES]].tolist()
            check.passed, check.detail = False, " ".join(_sentence(metric, day) for day in bad_days)
            check.examples = rows.examples(f"{days.rows} WHERE _day = {bad_days[0]} AND {metric.examples}")
        yield check


def _sentence(metric: DailyMetric, day: int) -> str:
    value = metric.values[day]
    limit = metric.low if metric.low is not None and value < metric.low else metric.high
    spec = metric.meaning.partition("{:")[2].partition("}")[0]
    return f"{to_datetime(day * DAY).date()} {metric.meaning.format(value)}; the limit is {limit:{spec}}."
