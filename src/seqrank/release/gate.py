"""The gate: runs the checks that decide whether the challenger replaces the champion.

With objectives, the scores that each one serves are judged against the challenger's blend of what happened.
"""

from dataclasses import replace

import numpy as np

from seqrank.core.config.release import GateConfig
from seqrank.features.contract import ObjectiveSpec
from seqrank.features.data.arrays import Array
from seqrank.release.evaluation import Evaluation, ScoredRows
from seqrank.release.verdict import (
    BASELINES,
    CHAMPION,
    NIGHTLY,
    POPULARITY,
    GateCheck,
    ModelMetrics,
    ObjectiveResult,
    Verdict,
)
from seqrank.scoring.gauc import GroupAucs, group_aucs, ratio_interval
from seqrank.scoring.top_metrics import TOP

MAX_EXPORT_GAP = 1e-5
THIN_USERS = 500


def judge(evaluation: Evaluation, rows: ScoredRows, config: GateConfig) -> Verdict:
    """Runs every check, and returns a verdict that promotes the challenger if none fails."""
    name, against = evaluation.challenger, evaluation.standing.version
    aucs = _aucs(rows, name)
    if against:
        checks = [beats_champion(aucs, _aucs(rows, CHAMPION), config), *_slice_guards(rows, name, config)]
        checks += [_recommendations_guard(rows, name, config)] if evaluation.recommendations else []
    else:
        checks = [_first_model(aucs, _aucs(rows, POPULARITY), config)]
    for objective in evaluation.objectives:
        checks += _objective_guards(evaluation, rows.for_objective(objective.name), objective.title, config)
    if not evaluation.sampled_negatives and not evaluation.objectives:
        checks.append(_calibration(rows, name, config))
    gap, latency = evaluation.candidates[name].export_gap, evaluation.latency_ms
    checks += [
        _check("export", gap <= MAX_EXPORT_GAP, f"served scores differ from trained ones by up to {gap:.1e}"),
        _check(
            "latency",
            latency <= config.latency_ms,
            f"200 candidates take {latency:.1f} ms, against a budget of {config.latency_ms:g} ms",
        ),
    ]
    failed = [check.finding for check in checks if check.outcome == "failed"]
    outcome = (
        "is turned down"
        if failed
        else f"beats {against}"
        if against
        else "is good enough to be the first champion"
    )
    return Verdict(
        promote=not failed,
        reason=f"{name} {outcome}: {'; '.join(failed) or checks[0].finding}.",
        challenger=name,
        candidates={model: candidate.bundle for model, candidate in evaluation.candidates.items()},
        against=against,
        run=evaluation.standing.run,
        figures={
            model: _blend_figures(evaluation, rows, model)
            for model in rows.scores.column_names
            if model != NIGHTLY
        },
        objectives={each.name: _objective_result(evaluation, rows, each) for each in evaluation.objectives},
        recommendations=evaluation.recommendations,
        checks=checks,
        recent_half_life_hours=evaluation.recent_half_life_hours,
        users=aucs.users,
        users_left_out=aucs.left_out,
        requests=len(np.unique(rows.request)),
        sampled_negatives=evaluation.sampled_negatives,
        simulated=evaluation.simulated,
    )


def beats_champion(challenger: GroupAucs, champion: GroupAucs, config: GateConfig) -> GateCheck:
    """Passes if GAUC is higher, and a loss beyond the tolerance is ruled out at the set confidence."""
    change = challenger - champion
    gain, interval = change.gauc, change.interval(1 - config.confidence)
    if gain is None or interval is None or change.users < config.min_users:
        return _too_few(change.users, config, " since the champion was trained")
    finding = f"GAUC {challenger.gauc:.4f} against the champion's {champion.gauc:.4f} ({gain:+.4f})"
    if gain <= 0:
        return _check("gauc", False, f"{finding} is no gain")
    sure = interval[0] > -config.tolerance
    loss = f"a loss of more than {config.tolerance:g}"
    evidence = f"ruled out at {config.confidence:.0%} by {change.users:,} users"
    caveat = f"and {loss} is {evidence}" if sure else f"but {loss} is not {evidence}"
    return _check("gauc", sure, f"{finding}, {caveat}")


def _first_model(challenger: GroupAucs, popularity: GroupAucs, config: GateConfig) -> GateCheck:
    """Passes if GAUC is above popularity's, and significantly above 0.5."""
    gauc, interval = challenger.gauc, challenger.interval(1 - config.confidence)
    lead = (challenger - popularity).interval(1 - config.confidence)
    if gauc is None or interval is None or lead is None or challenger.users < config.min_users:
        return _too_few(challenger.users, config, "")
    finding = f"GAUC {gauc:.4f} against {popularity.gauc:.4f} for popularity"
    if gauc <= (popularity.gauc or 0):
        return _check("gauc", False, f"{finding} is no gain")
    if interval[0] <= 0.5:
        return _check("gauc", False, f"{finding} could be chance, as its interval reaches {interval[0]:.4f}")
    thin = challenger.users < THIN_USERS or lead[0] <= 0
    return _check(
        "gauc", True, f"{finding}, on {challenger.users:,} users{', which is thin evidence' * thin}"
    )


def _too_few(users: int, config: GateConfig, when: str) -> GateCheck:
    finding = (
        f"only {users} users have both a positive and a negative{when}, and the gate needs {config.min_users}"
    )
    return _check("gauc", False, finding)


def _slice_guards(rows: ScoredRows, name: str, config: GateConfig) -> list[GateCheck]:
    """Checks for a significant loss per request, on new users and on new items."""
    guards = []
    for title, chosen, per_request in (
        ("per request", slice(None), True),
        ("on new users", rows.new_user, False),
        ("on new items", rows.new_item, False),
    ):
        change = _aucs(rows, name, chosen, per_request) - _aucs(rows, CHAMPION, chosen, per_request)
        guards.append(_no_clear_loss(title, change, "changes by", config))
    return guards


def _recommendations_guard(rows: ScoredRows, name: str, config: GateConfig) -> GateCheck:
    """Checks for a significant loss in how often recommendations hold the user's next item."""
    user, ours, theirs = (rows.hits[each].to_numpy() for each in ("user", name, CHAMPION))
    cases, title = np.bincount(user), "recommendations"
    interval = ratio_interval(
        np.bincount(user, ours) - np.bincount(user, theirs), cases, 1 - config.confidence
    )
    if interval is None or len(cases) < config.min_users:
        return GateCheck(name=title, outcome="unchecked", finding=f"{len(cases)} users are too few")
    holds = interval[1] >= -config.tolerance
    finding = f"Hit@{TOP} of recommendations is {ours.mean():.4f} against the champion's {theirs.mean():.4f}"
    return _check(title, holds, finding if holds else f"{finding}, a clear loss")


def _objective_guards(
    evaluation: Evaluation, rows: ScoredRows, title: str, config: GateConfig
) -> list[GateCheck]:
    """Checks the challenger's prediction of one objective against the champion's, or else against chance.

    The predictions are compared, and not the blends, since new weights are meant to trade one for another.
    """
    name, against = evaluation.challenger, evaluation.standing.version
    aucs = _aucs(rows, name)
    base = _aucs(rows, CHAMPION) if against else replace(aucs, weighted=aucs.weight / 2)
    guard = _no_clear_loss(
        f"for {title}", aucs - base, "changes by" if against else "differs from chance by", config
    )
    return [guard] if evaluation.sampled_negatives else [guard, _calibration(rows, name, config, title)]


def _no_clear_loss(title: str, change: GroupAucs, verb: str, config: GateConfig) -> GateCheck:
    interval = change.interval(1 - config.confidence)
    if interval is None or change.users < config.min_users:
        return GateCheck(name=title, outcome="unchecked", finding=f"{change.users} users are too few")
    holds = interval[1] >= -config.tolerance
    return _check(title, holds, f"GAUC {title} {verb} {change.gauc:+.4f}{'' if holds else ', a clear loss'}")


def _calibration(rows: ScoredRows, name: str, config: GateConfig, objective: str | None = None) -> GateCheck:
    """Fails if predicted over observed outcomes is significantly outside the allowed range."""
    predicted, observed = np.bincount(rows.user, rows.of(name)), np.bincount(rows.user, rows.label)
    title = f"calibration of {objective}" if objective else "calibration"
    interval = ratio_interval(predicted, observed, 1 - config.confidence)
    if interval is None or np.count_nonzero(observed) < config.min_users:
        return GateCheck(
            name=title, outcome="unchecked", finding=f"too few users had {objective or 'clicks'}"
        )
    holds = interval[0] <= 1 + config.calibration and interval[1] >= 1 - config.calibration
    return _check(
        title,
        holds,
        f"it predicts {predicted.sum() / observed.sum():.2f} times the {objective or 'clicks'} observed",
    )


def _blend_figures(evaluation: Evaluation, rows: ScoredRows, name: str) -> ModelMetrics:
    candidate = evaluation.candidates.get(name)
    is_click = not evaluation.objectives and (name != CHAMPION or evaluation.champion_has_same_blend)
    figures = _figures(evaluation, rows, name, is_click)
    figures.gauc_nightly = _aucs(rows, NIGHTLY).gauc if name == evaluation.challenger else None
    figures.validation_gauc = candidate.validation_gauc if candidate else None
    return figures


def _objective_result(evaluation: Evaluation, rows: ScoredRows, objective: ObjectiveSpec) -> ObjectiveResult:
    own, champion_predicts = (
        rows.for_objective(objective.name),
        objective.name in evaluation.champion_objectives,
    )
    return ObjectiveResult(
        objective=objective,
        users=_aucs(own, evaluation.challenger).users,
        figures={
            name: _figures(evaluation, own, name, name != CHAMPION or champion_predicts)
            for name in own.scores.column_names
        },
    )


def _figures(evaluation: Evaluation, rows: ScoredRows, name: str, predicts_label: bool) -> ModelMetrics:
    aucs = _aucs(rows, name)
    calibrated = (
        predicts_label and not evaluation.sampled_negatives and name not in BASELINES and rows.label.any()
    )
    return ModelMetrics(
        gauc=aucs.gauc,
        interval=aucs.interval(0.025),
        gauc_per_request=_aucs(rows, name, per_request=True).gauc,
        predicted_over_observed=rows.of(name).sum() / rows.label.sum() if calibrated else None,
    )


def _aucs(
    rows: ScoredRows, name: str, chosen: Array | slice = slice(None), per_request: bool = False
) -> GroupAucs:
    groups = rows.request[chosen] if per_request else None
    return group_aucs(rows.user[chosen], rows.label[chosen], rows.of(name)[chosen], groups)


def _check(name: str, holds: bool, finding: str) -> GateCheck:
    return GateCheck(name=name, outcome="passed" if holds else "failed", finding=finding)
