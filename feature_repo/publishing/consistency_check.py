"""Compares a sample of the rows that training reads with Feast's online and offline answers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from feast import FeatureStore

from seqrank.core.clock import format_time
from seqrank.feature_repo.publishing.view_rows import ViewRows, rows_at
from seqrank.feature_repo.store.online_io import read_rows
from seqrank.feature_repo.views import LoggedView, UserViews
from seqrank.features.offline.sorted_log import SortedLog

SAMPLE = 64
EVENT_TIME = "event_timestamp"


def online_mismatch(feast: FeatureStore, view: LoggedView, rows: ViewRows) -> str | None:
    """Describes the first sampled row that differs in the online store. Returns None if all agree."""
    if not len(rows.ids):
        return None
    positions = np.unique(np.random.default_rng(0).integers(len(rows.ids), size=SAMPLE))
    ids = rows.ids.take(positions).to_pylist()
    expected = rows.build(positions).select(list(view.columns)).to_pylist()
    mismatches = _mismatches(
        view, [f"{view.ENTITY} {each!r}" for each in ids], expected, read_rows(feast, view, ids)
    )
    return next(mismatches, None)


def offline_mismatch(feast: FeatureStore, service: UserViews, log: SortedLog) -> str | None:
    """Describes the first sampled row that differs in Feast's point-in-time join, or returns None.

    It asks at the exact times of some events, which is where an inclusive join would leak them.
    """
    timeline = next(each for each in map(log.timeline, log.shards) if len(each.events.time))
    events = timeline.events
    chosen = np.unique(np.random.default_rng(0).integers(len(events.time), size=SAMPLE))
    users, times = np.searchsorted(events.offsets, chosen, side="right") - 1, events.time[chosen]
    ids = timeline.users.ids["id"].take(users).to_pylist()
    asked = pd.DataFrame({"user_id": ids, EVENT_TIME: pd.to_datetime(times, unit="ms", utc=True)})
    job = feast.get_historical_features(
        asked, feast.get_feature_service(service.name), full_feature_names=True
    )
    answers = {(row["user_id"], pd.Timestamp(row[EVENT_TIME])): row for row in job.to_arrow().to_pylist()}
    found = [answers.get(key, {}) for key in zip(ids, asked[EVENT_TIME], strict=True)]
    labels = [f"user_id {each!r} at {format_time(time)}" for each, time in zip(ids, times, strict=True)]

    for view in service.logged:
        rows = rows_at(view, timeline, users, times)
        expected = rows.build(np.arange(len(ids))).select(list(view.columns)).to_pylist()
        given = [[row.get(f"{view.name}__{name}") for name in view.columns] for row in found]
        if mismatch := next(_mismatches(view, labels, expected, given), None):
            return mismatch
    return None


def _mismatches(
    view: LoggedView,
    labels: Sequence[str],
    expected: Sequence[dict[str, Any]],
    given: Sequence[Sequence[Any]],
) -> Iterator[str]:
    for label, ours, theirs in zip(labels, expected, given, strict=True):
        for (name, value), answer in zip(ours.items(), theirs, strict=True):
            if not _same(value, answer, view.columns[name] == "doubles"):
                yield f"{view.name}:{name} of {label} is {answer!r} in Feast and {value!r} in training"


def _same(ours: Any, theirs: Any, summed: bool) -> bool:
    if summed and theirs:  # `feast materialize` adds the same terms in another order
        return bool(np.allclose(ours, theirs, rtol=1e-9))
    return bool(_plain(ours) == _plain(theirs))


def _plain(value: Any) -> Any:
    """Maps an empty list, a null and a NaN to None, since all three mean that nothing is known."""
    if isinstance(value, list):
        return [each for each in value if each is not None] or None
    return value if value == value else None
