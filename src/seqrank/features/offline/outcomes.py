"""Labels sampled requests with each objective, and measures the objectives on the training window.

M candidates, K objectives, V of them weighted by value.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numba import njit

from seqrank.core.errors import InputError
from seqrank.core.executor import Executor
from seqrank.features.contract import ObjectiveSpec
from seqrank.features.data.arrays import Array
from seqrank.features.data.tables import Requests, Timeline
from seqrank.features.offline.sorted_log import SortedLog
from seqrank.features.offline.splits import Split, Window

VALUE_CAP = 0.99  # the quantile at which values are capped, so that one huge order cannot steer a model


def label_sampled(
    requests: Requests, targets: Window, timeline: Timeline, objectives: Sequence[ObjectiveSpec]
) -> Requests:
    """Returns the requests with their outcomes. Only a positive, the target event's item, has any."""
    outcomes, values = _event_outcomes(targets, timeline, objectives)
    all_outcomes = np.zeros((len(requests.item), outcomes.shape[1]), np.int8)
    all_values = np.full((len(requests.item), values.shape[1]), np.nan, np.float32)
    all_outcomes[requests.label > 0], all_values[requests.label > 0] = outcomes, values
    return replace(requests, outcomes=all_outcomes, values=all_values)


def fit_objectives(executor: Executor, log: SortedLog, split: Split) -> tuple[ObjectiveSpec, ...]:
    """Returns the log's objectives, with their rates and usual values in the training window."""
    if not (objectives := log.extent.objectives):
        return ()
    counts, values = zip(*executor.map(partial(_training_outcomes, log, split), log.shards), strict=True)
    totals, columns = np.sum(counts, axis=0), iter(np.concatenate(values).T)
    fitted = []
    for objective, happened in zip(objectives, totals[:, 1:].T, strict=True):
        if not happened.any():
            raise InputError(f"objectives.{objective.name}: no training request led to it within its window.")
        without_click, after_click = (happened + 0.5) / (totals[:, 0] + 1) * (totals[:, 0] > 0)
        stats = {"rate_after_click": float(after_click), "rate_without_click": float(without_click)}
        stats |= _value_stats(objective, next(columns)) if objective.valued else {}
        fitted.append(objective.model_copy(update=stats))
    return tuple(fitted)


def _value_stats(objective: ObjectiveSpec, values: Array) -> dict[str, float]:
    known = np.sort(values[~np.isnan(values)]).astype(np.float64).clip(0)
    if not known.any():
        raise InputError(
            f'objectives.{objective.name}.value: no "{objective.name}" event of the training window has a '
            "value above 0. Name its column in data.events.columns.value."
        )
    cap = float(np.quantile(known[known > 0], VALUE_CAP, method="lower"))
    return {"mean_value": float(np.minimum(known, cap).mean()), "max_value": cap}


def _training_outcomes(log: SortedLog, split: Split, shard: int) -> tuple[Array, Array]:
    """Returns a shard's counts, and the rows of values that are not all missing.

    The counts are [2, 1 + K]: among the unclicked and the clicked rows, all of them and each objective's.
    """
    window, timeline = split.windows(shard).training, log.timeline(shard)
    if log.extent.has_exposures:
        shown = timeline.impressions.take(window.index)
        clicked, outcomes, values = shown.label > 0, shown.outcomes, shown.values
    else:
        clicked, (outcomes, values) = (
            np.ones(len(window), bool),
            _event_outcomes(window, timeline, log.extent.objectives),
        )
    counts = [[rows.sum(), *outcomes[rows].sum(axis=0)] for rows in (~clicked, clicked)]
    return np.array(counts), values[~np.isnan(values).all(axis=1)]


def _event_outcomes(
    targets: Window, timeline: Timeline, objectives: Sequence[ObjectiveSpec]
) -> tuple[Array, Array]:
    """Returns what the user did with each target event's item from then on: labels [M, K], values [M, V]."""
    events, names = timeline.events, timeline.behaviors["name"].to_pylist()
    outcomes, values = _look_ahead(
        (targets.user, targets.time, events.item[targets.index]),
        (events.offsets, events.time, events.own_item, events.behavior, events.value),
        np.array([objective.name for objective in objectives], object)[:, None] == np.array(names, object),
        np.array([objective.window for objective in objectives], np.int64),
    )
    return outcomes, values[:, [objective.valued for objective in objectives]]


@njit(cache=True, nogil=True)
def _look_ahead(
    targets: tuple[Array, ...], events: tuple[Array, ...], counts_for: Array, windows: Array
) -> tuple[Array, Array]:
    """`counts_for` [K, behaviours] says whether a behaviour is an objective's."""
    (users, times, items), (offsets, time, item, behavior, value) = targets, events
    outcomes = np.zeros((len(users), len(windows)), np.int8)
    values, longest = np.full(outcomes.shape, np.nan, np.float32), windows.max()
    for i, user in enumerate(users):
        first, stop = offsets[user], offsets[user + 1]
        for event in range(first + np.searchsorted(time[first:stop], times[i]), stop):
            if time[event] > times[i] + longest:
                break
            for k in range(len(windows) if item[event] == items[i] else 0):
                if counts_for[k, behavior[event]] and time[event] <= times[i] + windows[k]:
                    outcomes[i, k] = 1
                    if not np.isnan(value[event]):
                        values[i, k] = value[event] + (0 if np.isnan(values[i, k]) else values[i, k])
    return outcomes, values
