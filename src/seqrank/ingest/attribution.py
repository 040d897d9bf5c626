"""Labels for impressions, from the events that followed them.

These queries read views named `impressions` and `events`, in the log's columns.
"""

from seqrank.core.clock import MINUTE
from seqrank.core.config.data import Attribution, DataConfig
from seqrank.ingest.sql import literals

CLICK_BEHAVIORS = ("click", "view", "pv")


def labelled_impressions(data: DataConfig, outline: str = "events") -> str:
    """Every impression, with `label` given or attributed, and `clicked_at`.

    An attributed label is NULL until its whole window lies within the events. That holds back early
    clicks too: letting only them through would raise the click rate of the newest impressions. Their
    `clicked_at` is known all the same, since counters see a click as soon as it happens.

    Where the views hold only some users, `outline` has the log's behaviours and their spans of time.
    """
    window = _window(data.attribution)
    return f"""
        WITH credited AS (
            SELECT key, min(clicked_at) AS clicked_at FROM ({_clicks(data.attribution, outline)}) GROUP BY key
        ), labelled AS (
            SELECT shown.* REPLACE (coalesce(shown.label, CASE
                    WHEN shown.timestamp + {window} <= (SELECT max(timestamp) FROM {outline})
                     AND shown.timestamp + {window} >= (SELECT min(timestamp) FROM {outline})
                    THEN credited.key IS NOT NULL END::TINYINT) AS label),
                credited.clicked_at
            FROM impressions shown LEFT JOIN credited ON credited.key = shown.key
        )
        SELECT * REPLACE (CASE WHEN label = 1 THEN coalesce(clicked_at, timestamp)
            WHEN label IS NULL THEN clicked_at END AS clicked_at) FROM labelled"""


def orphan_clicks(data: DataConfig) -> str:
    """The `clicked_at` of each click that no impression explains."""
    return f"SELECT clicked_at FROM ({_clicks(data.attribution)}) WHERE key IS NULL"


def click_behaviors(attribution: Attribution, logged: list[str]) -> list[str] | None:
    """Which of a log's behaviours are clicks. None means all."""
    usual = ([each for each in logged if each.lower() == name] for name in CLICK_BEHAVIORS)
    return list(attribution.behaviors or ()) or next(filter(None, usual), None)


def _clicks(attribution: Attribution, outline: str = "events") -> str:
    """Each click, with the key of the one impression that it counts for."""
    if attribution.behaviors:
        is_click = f"list_contains({literals(attribution.behaviors)}, behavior)"
    else:
        usual = literals(CLICK_BEHAVIORS)
        rank = f"list_position({usual}, lower(behavior))"
        is_click = f"{rank} IS NOT DISTINCT FROM (SELECT min({rank}) FROM {outline})"
    return f"""
        SELECT click.timestamp AS clicked_at,
            CASE WHEN click.timestamp <= slot.timestamp + {_window(attribution)} THEN slot.key END AS key
        FROM (SELECT user_id, item_id, timestamp FROM events WHERE {is_click}) click
        ASOF LEFT JOIN (
            SELECT user_id, item_id, timestamp, arg_min(key, (position, key)) AS key
            FROM impressions WHERE label IS DISTINCT FROM 0 GROUP BY ALL
        ) slot ON slot.user_id = click.user_id AND slot.item_id = click.item_id
            AND slot.timestamp <= click.timestamp"""


def _window(attribution: Attribution) -> str:
    return f"to_milliseconds({round(attribution.window_minutes * MINUTE)})"
