"""The checks that new data must pass before it joins the log."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import pandas as pd

from seqrank.core.clock import DAY, to_datetime
from seqrank.core.config.data import ChecksConfig, DataConfig
from seqrank.core.documents import Document, Record
from seqrank.core.errors import InputError
from seqrank.core.log import Delivery, Manifest, locate
from seqrank.core.schema import TABLES, Table
from seqrank.core.workspace import Workspace
from seqrank.ingest.attribution import labelled_impressions, orphan_clicks
from seqrank.ingest.days import Figure, NewDays
from seqrank.ingest.draft import TIMED
from seqrank.ingest.expectations import EXAMPLES, Outcome, Rule, Validator, verify
from seqrank.ingest.sql import Session, column_types, quoted, scan, session, view_log

CHUNK_ROWS = 1_000_000
_BETWEEN = "expect_column_values_to_be_between"


def _present(*columns: str) -> list[Rule]:
    return [
        Rule("required value", "expect_column_values_to_not_be_null", {"column": each}) for each in columns
    ]


ROW_RULES: dict[Table, list[Rule]] = {
    "events": [
        *_present("user_id", "item_id", "timestamp"),
        Rule("dwell", _BETWEEN, {"column": "dwell", "min_value": 0}),
    ],
    "impressions": [
        *_present("user_id", "item_id", "timestamp"),
        Rule("label", _BETWEEN, {"column": "label", "min_value": 0, "max_value": 1}),
    ],
    "items": _present("item_id"),
    "users": _present("user_id"),
}


class Check(Record):
    name: str
    table: Table
    column: str | None = None
    passed: bool | None  # None: there is too little earlier data to judge by
    detail: str = ""
    examples: list[str] = []

    @property
    def subject(self) -> str:
        return f"{self.table}.{self.column}" if self.column else self.table


class Checks(Document):
    """What validation found in the newest batch."""

    FILE: ClassVar[str] = "checks.json"

    files: list[str] = []  # by the labels that `data.exclude.files` takes
    checks: list[Check] = []
    unripe: int = 0  # impressions whose label is held back until their window has passed
    orphan_clicks: int = 0  # clicks that no impression explains, where labels are attributed

    @property
    def attribution(self) -> str:
        return (
            f"Labels come from events: {self.unripe:,} impressions are held back until theirs is known, "
            f"and {self.orphan_clicks:,} clicks had no impression."
        )

    def require(self) -> None:
        failed = [check for check in self.checks if check.passed is False]
        lines = [
            f'Check "{each.name}" failed on {each.subject}: {each.detail}'
            + "".join(f"\n    {example}" for example in each.examples)
            for each in failed
        ]
        if failed:
            newest = ", ".join(self.files[-5:])
            advice = (
                "Nothing was changed. If a day is unusual but real, add it to checks.accept_days. To go on "
                "without the data, add its day to data.exclude.days or its file to data.exclude.files"
                f"{f' (the newest: {newest})' if newest else ''}."
            )
            raise InputError("\n".join([*lines, advice]))


def run_checks(
    config: ChecksConfig, manifest: Manifest, workspace: Workspace, into: Workspace | None = None
) -> Checks:
    own = [(each.table, Rule(each.type, each.type, each.kwargs)) for each in config.expectations]
    for _, rule in own:
        verify(rule)
    batch = [delivery for delivery in manifest.deliveries if delivery.batch == manifest.batch]
    validator = Validator()
    found = Checks(files=list(dict.fromkeys(each.label for each in batch if each.receipt)))
    with session() as db:
        view_log(db, manifest, workspace, into)
        if manifest.partitions("impressions"):
            _attribute(db, DataConfig(attribution=manifest.attribution), found)
        for table in TABLES:
            if not (delivered := [delivery for delivery in batch if delivery.table == table]):
                continue
            paths = [locate(part, workspace, into) for delivery in delivered for part in delivery.partitions]
            db.make("batch", f"FROM {scan(table, manifest.fields(table), paths)}")
            rows = _Rows(db, validator, table, list(column_types(table, manifest.fields(table))))
            found.checks += [
                _has_rows(validator, table, delivered, manifest),
                *rows.in_chunks(ROW_RULES[table]),
            ]
            found.checks += [rows.at_once(rule) for where, rule in own if where == table and paths]
            if table == "impressions" and any(delivery.receipt for delivery in delivered):
                found.checks.append(_has_clicks(db, validator))
            if table in TIMED:
                found.checks += _day_checks(rows, NewDays(db, manifest, table, config))
    return found


class _Rows:
    """Expectations on the table `batch`."""

    def __init__(self, db: Session, validator: Validator, table: Table, columns: list[str]) -> None:
        self.db, self.validator, self.table = db, validator, table
        self.columns = [name for name in columns if name != "key"]

    def in_chunks(self, rules: Sequence[Rule]) -> list[Check]:
        worst: dict[int, Outcome] = {}
        for start in range(0, self.db.value("SELECT count(*) FROM batch"), CHUNK_ROWS):
            frame = self._frame([rule.kwargs["column"] for rule in rules], start, start + CHUNK_ROWS)
            for number, outcome in enumerate(self.validator.run(self.table, rules, frame)):
                if number not in worst or worst[number].passed:
                    worst[number] = outcome
        return [self._check(outcome) for outcome in worst.values()]

    def at_once(self, rule: Rule) -> Check:
        """A user's expectation may be about a mean or a share, so it sees all the rows of its columns."""
        given = rule.kwargs
        named = [given[key] for key in ("column", "column_A", "column_B") if key in given]
        named += given.get("column_list") or []
        if unknown := [name for name in named if name not in self.columns]:
            detail = f"there is no such column. The columns are {', '.join(self.columns)}."
            return Check(name=rule.check, table=self.table, column=unknown[0], passed=False, detail=detail)
        needed = named if named and "row_condition" not in given else self.columns
        return self._check(self.validator.run(self.table, [rule], self._frame(needed, 0, 2**62))[0])

    def examples(self, rows: str) -> list[str]:
        cells = ", ".join(f"{quoted(name)}::VARCHAR" for name in self.columns)
        found = self.db.rows(f"SELECT {cells} FROM {rows} ORDER BY ALL LIMIT {EXAMPLES}")
        pairs = (zip(self.columns, row, strict=True) for row in found)
        return [", ".join(f"{name}={value}" for name, value in row if value is not None) for row in pairs]

    def _frame(self, columns: Sequence[str], start: int, stop: int) -> pd.DataFrame:
        wanted = ", ".join(map(quoted, dict.fromkeys(columns)))
        rows = self.db.run(
            f"SELECT {wanted} FROM batch WHERE rowid >= {start} AND rowid < {stop}"
        ).to_arrow_table()
        return rows.to_pandas().set_axis(pd.RangeIndex(start, start + rows.num_rows))

    def _check(self, outcome: Outcome) -> Check:
        rule = outcome.rule
        check = Check(
            name=rule.check, table=self.table, column=rule.kwargs.get("column"), passed=outcome.passed
        )
        if not outcome.passed:
            terms = ", ".join(f"{key}={value}" for key, value in rule.kwargs.items() if key != "column")
            seen = (
                f"observed {outcome.observed}" if outcome.count is None else f"{outcome.count:,} rows do not"
            )
            check.detail = f"{rule.type}({terms}), but {seen}."
            check.examples = self.examples(
                f"batch WHERE list_contains({list(map(int, outcome.unexpected))}, rowid)"
            )
        return check


def _attribute(db: Session, data: DataConfig, found: Checks) -> None:
    if not db.value("SELECT count(*) FROM impressions WHERE label IS NULL"):
        return
    covered = "clicked_at >= (SELECT min(timestamp) FROM impressions)"
    found.orphan_clicks = db.value(f"SELECT count(*) FROM ({orphan_clicks(data)}) WHERE {covered}")
    db.make("labelled", f"SELECT * EXCLUDE (clicked_at) FROM ({labelled_impressions(data)})")
    db.run("CREATE OR REPLACE VIEW impressions AS FROM labelled")
    found.unripe = db.value("SELECT count(*) FROM labelled WHERE label IS NULL")


def _holds(validator: Validator, name: str, value: float, least: float) -> bool:
    rule = Rule(name, _BETWEEN, {"column": name, "min_value": least})
    return validator.run(name, [rule], pd.DataFrame({name: [value]}))[0].passed


def _has_rows(validator: Validator, table: Table, delivered: list[Delivery], manifest: Manifest) -> Check:
    """Row checks all pass on an empty table. One empty part among a batch's files is normal."""
    # Live rows must not hide that an export is empty.
    delivered = [each for each in delivered if each.receipt and each.receipt.table == table] or delivered
    receipts = [each.receipt for each in delivered if each.receipt]
    rows = sum(each.rows for each in delivered) + sum(each.repeated + len(each.excluded) for each in receipts)
    passed = _holds(validator, "rows", rows if manifest.partitions(table) else 0, least=1)
    detail = "" if passed else f"{', '.join(each.label for each in delivered[:5])} has no rows."
    return Check(name="has rows", table=table, passed=passed, detail=detail)


def _has_clicks(db: Session, validator: Validator) -> Check:
    """Once the log has clicks, the click rate of each day is checked instead."""
    labelled, clicks = db.row("SELECT count(label), count(*) FILTER (label = 1) FROM impressions")
    unlabelled = db.value("SELECT count(*) FROM impressions") - labelled
    passed = _holds(validator, "clicks", clicks, least=1)
    detail = f"none of {labelled:,} labelled impressions was clicked."
    if unlabelled:
        detail += f" Another {unlabelled:,} have no label, because the events do not cover their time."
    return Check(
        name="has clicks", table="impressions", column="label", passed=passed, detail="" if passed else detail
    )


def _day_checks(rows: _Rows, days: NewDays) -> Iterator[Check]:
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
        check = Check(name=name, table=rows.table, column=column, passed=True if own else None)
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
