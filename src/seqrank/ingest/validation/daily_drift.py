"""Computes metrics for each new day, and their limits from the earlier days."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from seqrank.core.clock import DAY, MINUTE, format_time, to_datetime
from seqrank.core.config.data import ChecksConfig
from seqrank.core.schema import Table
from seqrank.core.workspace.manifest import IngestedFile, Manifest
from seqrank.ingest.duckdb_session import Session

# Below these, a day's metrics are too noisy to stop a run for.
FEWEST_DAYS = 2
FEWEST_ROWS = 100
FEWEST_CLICKS = 20


@dataclass(frozen=True)
class DailyMetric:
    """A value for each new day, and its limits. It has no limits while there is too little history."""

    check: str
    column: str  # of the log, as messages name it
    name: str  # of the metric's column in the table that is validated
    meaning: str  # a sentence, with {} for the number
    values: pd.Series  # by day number
    low: float | None = None
    high: float | None = None
    examples: str = "true"  # an SQL condition for the rows that a message shows


class NewDays:
    """Compares the days that a batch's files add to a table with the usual days before them.

    Late rows and backfills of earlier days are not compared. Counts are taken over the whole log, so it does
    not matter which rows first came through the live journal.
    """

    def __init__(self, db: Session, manifest: Manifest, table: Table, config: ChecksConfig) -> None:
        self.db, self.manifest, self.table, self.config = db, manifest, table, config
        self.files = [each for each in manifest.deliveries if each.table == table and each.stats]
        self.previous = _latest([each for each in self.files if each.batch < manifest.batch])
        self.end = _latest([each for each in self.files if each.batch == manifest.batch]) or 0
        self.rows = (
            f"(SELECT *, epoch_ms(timestamp) AS _ms, epoch_ms(timestamp) // {DAY} AS _day FROM {table})"
        )
        after = f"SELECT min(_ms) FROM {self.rows} WHERE _ms > {self.previous} AND _ms <= {self.end}"
        self.start: int | None = None if self.previous is None else db.value(after)

    def metrics(self) -> Iterator[DailyMetric]:
        if self.start is None:
            return
        config = self.config
        if config.max_gap_days:
            yield self._freshness(config.max_gap_days)
        if config.min_volume:
            yield from self._low_volume(config.min_volume)
        if config.max_volume:
            busiest = max(self._usual.rows.max(), FEWEST_ROWS) if len(self._usual) >= FEWEST_DAYS else None
            high = busiest and config.max_volume * busiest
            yield DailyMetric("volume", "timestamp", "rows", "has {:,.0f} rows", self._new.rows, high=high)
        if config.click_rate_factor and self.table == "impressions":
            yield self._click_rate(config.click_rate_factor)
        if config.behavior_shift and self.table == "events":
            yield from self._behavior_mix(config.behavior_shift)
        if config.unknown_rise:
            yield from self._unknown(config.unknown_rise)

    @cached_property
    def _first_day(self) -> int:
        return (self.start or 0) // DAY

    @cached_property
    def _recent(self) -> str:
        """SQL for the new rows and those of the usual days, the last that earlier files covered."""
        oldest = (self.previous or 0) // DAY - self.config.baseline_days + 1
        return f"(FROM {self.rows} WHERE _day >= {oldest} AND _ms <= {self.end})"

    def _by_day(self, columns: str, rows: str | None = None) -> pd.DataFrame:
        query = f"SELECT _day, {columns} FROM {rows or self._recent} GROUP BY _day ORDER BY _day"
        return self.db.run(query).df().set_index("_day")

    def _split(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Splits a table of days into the usual days and the new ones not in `checks.accept_days`."""
        new = frame.index >= self._first_day
        accepted = [(day - to_datetime(0).date()).days for day in self.config.accept_days]
        return frame[~new], frame[new & ~frame.index.isin(accepted)]

    @cached_property
    def _counts(self) -> pd.DataFrame:
        return self._by_day(f"count(*) AS rows, count(*) FILTER (_ms >= {self.start}) AS added")

    @property
    def _usual(self) -> pd.DataFrame:
        return self._split(self._counts)[0]

    @property
    def _new(self) -> pd.DataFrame:
        return self._split(self._counts)[1]

    def _freshness(self, allowed: float) -> DailyMetric:
        gaps = self._by_day(
            "min(_ms) AS first, max(_ms) AS last", f"(FROM {self.rows} WHERE _ms <= {self.end})"
        )
        usual, new = self._split(gaps.assign(gap=(gaps["first"] - gaps["last"].shift()).fillna(0) / DAY))
        meaning = (
            f"follows {{:.1f}} days without rows (the log had reached {format_time(self.previous or 0)})"
        )
        return DailyMetric(
            "freshness", "timestamp", "gap_days", meaning, new.gap, high=max([allowed, *(2 * usual.gap)])
        )

    def _low_volume(self, share: float) -> Iterator[DailyMetric]:
        usual, new = self._usual, self._new
        calendar = range(usual.index.min(), usual.index.max() + 1) if len(usual) else []
        quiet = usual.rows.reindex(calendar, fill_value=0).quantile(0.25)
        if len(usual) < FEWEST_DAYS or quiet < FEWEST_ROWS:
            yield DailyMetric("volume", "timestamp", "rows_added", "has {:,.0f} rows", new.added)
            return
        # A partial day is compared with the same hours of the usual days.
        minutes = (
            f"SELECT _ms % {DAY} // {MINUTE} AS minute FROM {self._recent} WHERE _day < {self._first_day}"
        )
        profile = self.db.run(f"SELECT minute, count(*) AS n FROM ({minutes}) GROUP BY 1").df()
        first, last = (self.start or 0) // MINUTE, self.end // MINUTE
        covered = [
            profile.n[(profile.minute + day * DAY // MINUTE).between(first, last)].sum() for day in new.index
        ]
        expected = pd.Series(covered, new.index, float) / profile.n.sum() * quiet
        meaning = f"has {{:.1%}} of the rows of a quiet day ({quiet:,.0f} in a whole one)"
        yield DailyMetric(
            "volume",
            "timestamp",
            "share_of_quiet_day",
            meaning,
            (new.added / expected)[expected >= FEWEST_ROWS / 2],
            low=share,
        )

        # An export that was cut short looks like a day that has just begun, so check the total too.
        sizes = (
            pd.Series([each.rows for each in self.files], [each.batch for each in self.files])
            .groupby(level=0)
            .sum()
        )
        earlier = sizes[(sizes.index < self.manifest.batch) & (sizes > 0)].tail(self.config.baseline_days)
        opens_day = self.end // DAY > (self.previous or 0) // DAY
        total = pd.Series(
            self._counts.added.sum(), new.index[new.index == self.end // DAY] if opens_day else []
        )
        meaning = "ends a delivery of only {:,.0f} rows"
        yield DailyMetric(
            "volume", "timestamp", "rows_in_delivery", meaning, total, low=share * min([quiet, *earlier])
        )

    def _click_rate(self, factor: float) -> DailyMetric:
        usual, new = self._split(self._by_day("count(label) AS shown, count(*) FILTER (label = 1) AS clicks"))
        rate = usual.clicks.sum() / max(1, usual.shown.sum())
        rates = (new.clicks / new.shown)[new.shown * rate >= FEWEST_CLICKS]
        limits = (rate / factor, rate * factor) if usual.clicks.sum() >= FEWEST_CLICKS else (None, None)
        return DailyMetric(
            "click rate",
            "label",
            "click_rate",
            f"has a click rate of {{:.2%}}, against a usual {rate:.2%}",
            rates,
            *limits,
        )

    def _behavior_mix(self, allowed: float) -> Iterator[DailyMetric]:
        counts = self.db.run(f"SELECT _day, behavior, count(*) AS n FROM {self._recent} GROUP BY ALL").df()
        table = counts.pivot(index="_day", columns="behavior", values="n").fillna(0).sort_index()
        usual, new = self._split(table[table.sum(axis=1) >= FEWEST_ROWS])
        if len(usual) < FEWEST_DAYS:
            yield DailyMetric("behaviour mix", "behavior", "behavior_shift", "", new.sum(axis=1))
            return
        mix = usual.sum() / usual.sum().sum()
        before, after = (
            (days.div(days.sum(axis=1), axis=0) - mix).abs().sum(axis=1) / 2 for days in (usual, new)
        )
        spelled = ", ".join(f"{name} {share:.0%}" for name, share in mix[mix > 0].nlargest(5).items())
        meaning = f"moves {{:.0%}} of its events away from the usual mix ({_escape_braces(spelled)})"
        yield DailyMetric(
            "behaviour mix", "behavior", "behavior_shift", meaning, after, high=max(allowed, 2 * before.max())
        )
        # A rare behaviour that stops altogether, such as buying, hardly moves the mix.
        scarcest = usual.div(usual.sum(axis=1), axis=0).min()
        for name, share in scarcest[scarcest > 0].items():
            present = new[name][new.sum(axis=1) * share >= FEWEST_CLICKS]
            yield DailyMetric(
                "behaviour mix",
                "behavior",
                f"{name}_events",
                f'has {{:.0f}} "{_escape_braces(str(name))}" events',
                present,
                low=1,
            )

    def _unknown(self, allowed: float) -> Iterator[DailyMetric]:
        """Yields the share of rows whose item or user is new, or is missing from the items table."""
        first_day_of_log = self.db.value(f"SELECT min(_day) FROM {self.rows}")
        unknown = {
            (entity, "new", "that no earlier day has"): f"""({entity}_id, _day) IN (
                SELECT {entity}_id, min(_day) FROM {self.rows} GROUP BY 1)"""
            for entity in ("item", "user")
        }
        if self.manifest.partitions("items"):
            unknown["item", "unlisted", "that the items table lacks"] = (
                "item_id NOT IN (SELECT item_id FROM items)"
            )
        for (entity, why, which), condition in unknown.items():
            days = self._by_day(f"count(*) AS rows, avg(({condition})::INT) AS share")
            # On the log's first day everything is new.
            usual, new = self._split(days[(days.rows >= FEWEST_ROWS) & (days.index > first_day_of_log)])
            high = usual.share.max() + allowed if len(usual) >= FEWEST_DAYS else None
            meaning = f"has {{:.0%}} of its rows on {entity}s {which}"
            yield DailyMetric(
                f"unknown {entity}s",
                f"{entity}_id",
                f"share_of_{why}_{entity}s",
                meaning,
                new.share,
                high=high,
                examples=condition,
            )


def _latest(deliveries: list[IngestedFile]) -> int | None:
    moments = (each.stats.last for each in deliveries if each.stats)
    return max((moment for moment in moments if moment is not None), default=None)


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
