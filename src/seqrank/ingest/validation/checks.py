"""The checks that new data must pass before it joins the log."""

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
from seqrank.ingest.validation.daily_drift import Figure, NewDays
from seqrank.ingest.validation.gx_runner import EXAMPLES, Rule, Validator, verify
from seqrank.ingest.validation.results import DataCheck, DataChecks

CHUNK_ROWS = 5_000_000  # that one of the user's expectations sees at once
_BETWEEN = "expect_column_values_to_be_between"


class RowRule(NamedTuple):
    check: str
    column: str
    fault: str  # in SQL
    meaning: str


def _present(*columns: str) -> list[RowRule]:
    return [RowRule("required value", each, f"{each} IS NULL", "have none") for each in columns]


ROW_RULES: dict[Table, list[RowRule]] = {
    "events": [
        *_present("user_id", "item_id", "timestamp"),
        RowRule("dwell", "dwell", "dwell < 0", "are negative"),
    ],
    "impressions": [
        *_present("user_id", "item_id", "timestamp"),
        RowRule("label", "label", "label NOT IN (0, 1)", "are not 0 or 1"),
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
) -> DataChecks:
    """DuckDB streams over the log, and Great Expectations judges what it counted."""
    own = [(each.table, Rule(each.type, each.type, each.kwargs)) for each in config.expectations]
    for _, rule in own:
        verify(rule)
    batch = [delivery for delivery in manifest.deliveries if delivery.batch == manifest.batch]
    validator = Validator()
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
            rows = _Rows(db, validator, table, manifest.fields(table), paths)
            found.checks += [
                _has_rows(validator, table, delivered, manifest),
                *rows.counted(ROW_RULES[table]),
            ]
            found.checks += [rows.in_chunks(rule) for where, rule in own if where == table and paths]
            if table == "impressions" and any(delivery.stats for delivery in delivered):
                found.checks.append(_has_clicks(db, validator))
            if table in TIMED:
                found.checks += _day_checks(rows, NewDays(db, manifest, table, config))
            elif config.catalogue_shift:
                found.checks += CatalogueDrift(db, manifest, table, workspace, into).checks(validator, config)
    found.checks += _impressions_go_on(validator, manifest, config)
    return found


class _Rows:
    """Expectations on the partitions that a batch adds to a table. `paths` has the rows of each."""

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

    def counted(self, rules: Sequence[RowRule]) -> Iterator[DataCheck]:
        rows = scan(self.table, self.fields, [*self.paths])
        faults = ", ".join(f'count(*) FILTER ({rule.fault}) AS "{rule.column}"' for rule in rules)
        frame = self.db.run(f"SELECT {faults} FROM {rows}").df()
        none = [Rule(rule.check, _BETWEEN, {"column": rule.column, "max_value": 0}) for rule in rules]
        for rule, outcome in zip(rules, self.validator.run(self.table, none, frame), strict=True):
            check = DataCheck(name=rule.check, table=self.table, column=rule.column, passed=outcome.passed)
            if not outcome.passed:
                check.detail = f"{frame[rule.column][0]:,} rows {rule.meaning}."
                check.examples = self.examples(f"{rows} WHERE {rule.fault}")
            yield check

    def in_chunks(self, rule: Rule) -> DataCheck:
        """A user's expectation may be about a mean or a share, so the chunks are few and large."""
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
            (outcome,) = self.validator.run(self.table, [rule], frame)
            if not outcome.passed:
                terms = ", ".join(f"{key}={value}" for key, value in given.items() if key != "column")
                count = outcome.count
                seen = f"observed {outcome.observed}" if count is None else f"{count:,} rows do not"
                check.detail = f"{rule.type}({terms}), but {seen}."
                check.examples = self.examples(
                    f"chunk WHERE list_contains({[*map(int, outcome.unexpected)]}, rowid)"
                )
                return check
        return check.model_copy(update={"passed": True})

    def examples(self, rows: str) -> list[str]:
        cells = ", ".join(f"{quoted(name)}::VARCHAR" for name in self.columns)
        found = self.db.rows(f"SELECT {cells} FROM {rows} ORDER BY ALL LIMIT {EXAMPLES}")
        pairs = (zip(self.columns, row, strict=True) for row in found)
        return [", ".join(f"{name}={value}" for name, value in row if value is not None) for row in pairs]


def _attribute(db: Session, rule: ClickRule, found: DataChecks) -> None:
    if not db.value("SELECT count(*) FROM impressions WHERE label IS NULL"):
        return
    covered = "clicked_at >= (SELECT min(timestamp) FROM impressions)"
    found.orphan_clicks = db.value(f"SELECT count(*) FROM ({orphan_clicks(rule)}) WHERE {covered}")
    db.make("labelled", f"SELECT * EXCLUDE (clicked_at) FROM ({labelled_impressions(rule)})")
    db.run("CREATE OR REPLACE VIEW impressions AS FROM labelled")
    found.pending = db.value("SELECT count(*) FROM labelled WHERE label IS NULL")


def _holds(validator: Validator, name: str, value: float, least: float) -> bool:
    rule = Rule(name, _BETWEEN, {"column": name, "min_value": least})
    return validator.run(name, [rule], pd.DataFrame({name: [value]}))[0].passed


def _has_rows(
    validator: Validator, table: Table, delivered: list[IngestedFile], manifest: Manifest
) -> DataCheck:
    """Row checks all pass on an empty table. One empty part among a batch's files is normal."""
    # Live rows must not hide that an export is empty.
    delivered = [each for each in delivered if each.stats and each.stats.table == table] or delivered
    all_stats = [each.stats for each in delivered if each.stats]
    rows = sum(each.rows for each in delivered) + sum(
        each.repeated + each.erased + len(each.excluded) for each in all_stats
    )
    passed = _holds(validator, "rows", rows if manifest.partitions(table) else 0, least=1)
    detail = "" if passed else f"{', '.join(each.label for each in delivered[:5])} has no rows."
    return DataCheck(name="has rows", table=table, passed=passed, detail=detail)


def _has_clicks(db: Session, validator: Validator) -> DataCheck:
    """Once the log has clicks, the click rate of each day is checked instead."""
    labelled, clicks = db.row("SELECT count(label), count(*) FILTER (label = 1) FROM impressions")
    unlabelled = db.value("SELECT count(*) FROM impressions") - labelled
    passed = _holds(validator, "clicks", clicks, least=1)
    detail = f"none of {labelled:,} labelled impressions was clicked."
    if unlabelled:
        detail += f" Another {unlabelled:,} have no label, because the events do not cover their time."
    return DataCheck(
        name="has clicks", table="impressions", column="label", passed=passed, detail="" if passed else detail
    )


def _impressions_go_on(validator: Validator, manifest: Manifest, config: ChecksConfig) -> Iterator[DataCheck]:
    """Without new impressions, run after run would train on the same labels, unseen by other checks."""
    allowed, newest = config.max_impressions_gap_days, manifest.spans.get("impressions", (None, None))[1]
    filed = [
        (each.batch, each.stats.last) for each in manifest.deliveries if each.table == "events" and each.stats
    ]
    ends = [(batch, last) for batch, last in filed if last is not None]
    if (
        not allowed
        or newest is None
        or not manifest.learns_from("impressions")
        or manifest.batch not in dict(ends)
    ):
        return
    # However far the events were ahead when impressions last came is usual for this site.
    came = max(each.batch for each in manifest.deliveries if each.table == "impressions" and each.rows)
    now = max(last for _, last in ends)
    gap = (now - max([newest, *(last for batch, last in ends if batch <= came)])) / DAY
    passed = (
        _holds(validator, "days to spare", allowed - gap, least=0)
        or to_datetime(now).date() in config.accept_days
    )
    detail = (
        f"the events go on to {format_time(now)}, {gap:.1f} days further than when impressions last came, "
        f"which end at {format_time(newest)}; the limit is {allowed:g} (checks.max_impressions_gap_days)."
    )
    yield DataCheck(
        name="impressions go on",
        table="impressions",
        column="timestamp",
        passed=passed,
        detail="" if passed else detail,
    )


def _day_checks(rows: _Rows, days: NewDays) -> Iterator[DataCheck]:
    figures = list(days.figures())
    judged = {str(n): each for n, each in enumerate(figures) if len(each.values) and (each.low or each.high)}
    rules = [
        Rule(each.check, _BETWEEN, {"column": n, "min_value": each.low, "max_value": each.high})
        for n, each in judged.items()
    ]
    frame = pd.DataFrame({n: each.values for n, each in judged.items()}, dtype=float)
    outcomes = dict(
        zip(judged, rows.validator.run(f"{rows.table} by day", rules, frame) if rules else [], strict=True)
    )
    for name, column in dict.fromkeys((each.check, each.column) for each in figures):
        own = {n: outcome for n, outcome in outcomes.items() if outcome.rule.check == name}
        check = DataCheck(name=name, table=rows.table, column=column, passed=True if own else None)
        if failed := next((n for n, outcome in own.items() if not outcome.passed), None):
            figure, bad = judged[failed], own[failed].unexpected
            check.passed, check.detail = False, " ".join(_sentence(figure, day) for day in bad)
            check.examples = rows.examples(f"{days.rows} WHERE _day = {bad[0]} AND {figure.suspects}")
        yield check


def _sentence(figure: Figure, day: int) -> str:
    value = figure.values[day]
    limit = figure.low if figure.low is not None and value < figure.low else figure.high
    spec = figure.meaning.partition("{:")[2].partition("}")[0]
    return f"{to_datetime(day * DAY).date()} {figure.meaning.format(value)}; the limit is {limit:{spec}}."
