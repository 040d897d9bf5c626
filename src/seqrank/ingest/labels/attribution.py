"""Builds the SQL that attributes clicks to impressions.

The queries read views named `impressions` and `events`, which have the log's columns.
"""

from typing import NamedTuple, Self

from seqrank.core.clock import MINUTE
from seqrank.core.schema import ARRIVAL
from seqrank.core.workspace.manifest import Manifest, Span
from seqrank.ingest.duckdb_session import literals


class ClickRule(NamedTuple):
    """Which behaviours are clicks, and how long after an impression they count."""

    behaviors: list[str]
    window: int  # in ms
    span: Span  # that the events cover
    heeds_labels: bool = True  # whether an impression that is labelled 0 is passed over

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        window = round(manifest.attribution.window_minutes * MINUTE)
        return cls(manifest.clicks, window, manifest.spans.get("events", (0, -1)))

    def is_final(self, shown_at: str) -> str:
        """Returns SQL for whether the events cover the window that starts at this time."""
        return f"epoch_ms({shown_at}) + {self.window} BETWEEN {self.span[0]} AND {self.span[1]}"


def labelled_impressions(rule: ClickRule) -> str:
    """Returns SQL for every impression, with a given or attributed `label` and `clicked_at`.

    An attributed label is NULL (pending) until the events cover its whole window. That holds for early clicks
    too, or the newest impressions would have too high a click rate. Their `clicked_at` is set anyway, since
    counters see a click as soon as it happens.
    """
    return f"""
        WITH credited AS ({credited_events(rule)}), labelled AS (
            SELECT shown.* REPLACE (coalesce(shown.label, CASE WHEN {rule.is_final("shown.timestamp")}
                    THEN credited.key IS NOT NULL END::TINYINT) AS label),
                credited.clicked_at, credited._click_known
            FROM impressions shown LEFT JOIN credited ON credited.key = shown.key
        )
        SELECT * REPLACE (CASE WHEN label = 1 THEN coalesce(clicked_at, timestamp)
            WHEN label IS NULL THEN clicked_at END AS clicked_at) FROM labelled"""


def credited_events(rule: ClickRule) -> str:
    """Returns SQL for the `key` of each impression that led to the behaviours, with the time of the first
    such event, when the first arrived, and the sum of their values."""
    return f"""
        SELECT key, min(clicked_at) AS clicked_at, min(greatest(clicked_at, {ARRIVAL})) AS _click_known,
            fsum(value) AS value
        FROM ({_clicks(rule)}) GROUP BY key"""


def orphan_clicks(rule: ClickRule) -> str:
    """Returns SQL for the `clicked_at` of each click that matches no impression."""
    return f"SELECT clicked_at FROM ({_clicks(rule)}) WHERE key IS NULL"


def _clicks(rule: ClickRule) -> str:
    """Returns SQL for each click, with the key of the one impression that it counts for."""
    return f"""
        SELECT click.timestamp AS clicked_at, click.value, click.{ARRIVAL},
            CASE WHEN click.timestamp <= slot.timestamp + to_milliseconds({rule.window})
                THEN slot.key END AS key
        FROM (
            SELECT user_id, item_id, timestamp, value, {ARRIVAL} FROM events
            WHERE list_contains({literals(rule.behaviors)}, behavior)
        ) click ASOF LEFT JOIN (
            SELECT user_id, item_id, timestamp, arg_min(key, (position, key)) AS key
            FROM impressions {"WHERE label IS DISTINCT FROM 0" * rule.heeds_labels} GROUP BY ALL
        ) slot ON slot.user_id = click.user_id AND slot.item_id = click.item_id
            AND slot.timestamp <= click.timestamp"""
