"""Decides what each of the config's objectives means in a log, and labels impressions with them."""

from collections.abc import Mapping, Sequence

from seqrank.core.clock import MINUTE
from seqrank.core.config.objectives import Objective
from seqrank.core.errors import InputError
from seqrank.core.workspace.manifest import Manifest
from seqrank.features.contract import CLICK, ObjectiveSpec
from seqrank.ingest.labels.attribution import ClickRule, credited_events


def resolve_objectives(objectives: Mapping[str, Objective], manifest: Manifest) -> tuple[ObjectiveSpec, ...]:
    """Returns the objectives with their windows, and marks the one that is the impressions' label."""
    shown = bool(manifest.partitions("impressions")) and manifest.learns_from("impressions")
    labels = [name for name in objectives if shown and (name == CLICK or manifest.clicks == [name])]
    if len(labels) > 1:
        raise InputError(f'objectives: "{labels[0]}" and "{labels[1]}" both mean a click here. Keep one.')
    if labels and objectives[labels[0]].window_minutes:
        raise InputError(f"objectives.{labels[0]}: a click's window is data.attribution.window_minutes.")
    return tuple(
        ObjectiveSpec(
            name=name,
            weight=each.weight,
            valued=each.value,
            window=round((each.window_minutes or manifest.attribution.window_minutes) * MINUTE),
            is_label=name in labels,
        )
        for name, each in objectives.items()
    )


def rule_for(objective: ObjectiveSpec, clicks: ClickRule) -> ClickRule:
    """Returns the rule that credits the objective's events to impressions."""
    if objective.is_label:
        return clicks
    # A given label is about clicks only: an item can be liked without one.
    return ClickRule([objective.name], objective.window, clicks.span, heeds_labels=False)


def outcome_columns(objectives: Sequence[ObjectiveSpec]) -> tuple[list[str], list[str]]:
    """Returns the names of the columns that `with_outcomes` adds: the labels, and the values."""
    return (
        [f"_outcome_{place}" for place in range(len(objectives))],
        [f"_value_{place}" for place, each in enumerate(objectives) if each.valued],
    )


def with_outcomes(labelled: str, objectives: Sequence[ObjectiveSpec], clicks: ClickRule) -> str:
    """Returns SQL for the `labelled` impressions, with a label for each objective and its summed value.

    A label is NULL (pending) until the events cover its whole window.
    """
    columns, joins = ["shown.*"], []
    for place, objective in enumerate(objectives):
        rule, credited = rule_for(objective, clicks), f"credited_{place}"
        attributed = f"CASE WHEN {rule.is_final('shown.timestamp')} THEN {credited}.key IS NOT NULL END"
        columns.append(
            f"({'shown.label' if objective.is_label else attributed})::TINYINT AS _outcome_{place}"
        )
        if objective.valued:
            columns.append(f"{credited}.value AS _value_{place}")
        if objective.valued or not objective.is_label:
            joins.append(f"LEFT JOIN ({credited_events(rule)}) {credited} ON {credited}.key = shown.key")
    return f"SELECT {', '.join(columns)} FROM ({labelled}) shown {' '.join(joins)}"
