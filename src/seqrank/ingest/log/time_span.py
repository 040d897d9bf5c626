"""Finds the time span of the crowd's rows, which one user's early or late rows cannot widen much."""

from collections.abc import Callable, Sequence

import numpy as np

from seqrank.core.workspace.manifest import Partition, Span, span_of
from seqrank.features.counters.user_limits import PACE_USERS, QUORUM, crowd_end
from seqrank.ingest.duckdb_session import Session

EDGE_ROWS = 200_000  # how many rows at each end of the log are read to find its span


def crowd_span(db: Session, rows: str) -> tuple[Span | None, bool]:
    """Returns the span of rows with a `user_id` and a `timestamp`, and whether they have `QUORUM` users."""
    firsts, lasts = db.row(f"""
        SELECT min(first, {PACE_USERS}), max(last, {PACE_USERS}) FROM (
            SELECT epoch_ms(min(timestamp)) AS first, epoch_ms(max(timestamp)) AS last
            FROM {rows} GROUP BY user_id)""")
    if not firsts:
        return None, False
    start, end = -crowd_end(-np.array(firsts)), crowd_end(np.array(lasts))
    return (min(start, end), max(start, end)), len(firsts) >= QUORUM


def log_span(
    db: Session, parts: Sequence[Partition], scan: Callable[[Sequence[Partition]], str]
) -> tuple[Span | None, bool]:
    """Like `crowd_span`, but reads only the first and last partitions unless they hold too few users."""
    oldest = span_of(_edge_partitions(sorted(parts, key=lambda part: (part.first, part.name))))
    newest = span_of(_edge_partitions(sorted(parts, key=lambda part: (part.last, part.name), reverse=True)))
    if not oldest or not newest:
        return None, False
    early = [part for part in parts if (part.first or 0) <= oldest[1]]
    late = [part for part in parts if (part.last or 0) >= newest[0]]
    if len(early) + len(late) < len(parts):
        (start, crowded_start), (end, crowded_end) = (crowd_span(db, scan(each)) for each in (early, late))
        if start and end and crowded_start and crowded_end:
            return (start[0], end[1]), True
    return crowd_span(db, scan(parts))


def _edge_partitions(parts: list[Partition]) -> list[Partition]:
    return parts[: int(np.cumsum([part.rows for part in parts]).searchsorted(EDGE_ROWS)) + 1]
