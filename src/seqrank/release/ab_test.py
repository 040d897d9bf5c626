"""A/B tests, called trials: assigns a share of the users to a version, and compares it with the champion."""

import hashlib
from collections.abc import Iterable, Sequence

from seqrank.core import clock
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.release.ab_statistics import MIN_USERS, Arm, Comparison, ValueArm, ValueComparison
from seqrank.release.registry import AbTest, Registry, RegistryState


class AbTestReport(Comparison):
    """A trial's results. The main comparison is on the outcome that the trial's model was trained for."""

    share: float
    since: int
    targets: list[str] | None  # None: clicks
    objectives: dict[str, Comparison]  # of either arm's model
    behaviors: dict[str, Comparison]  # the others
    value_per_user: dict[str, ValueComparison]  # by behaviour

    def lines(self) -> list[str]:
        share, since = f"{100 * self.share:g}%", clock.format_time(self.since)
        outcome = f"led to {' or '.join(self.targets)}" if self.targets else "clicks"
        lines = [f"Trial: {self.trial.version} serves {share} of the users. Since {since}:"]
        for role, arm in (("champion", self.champion), ("trial", self.trial)):
            rate = "" if arm.click_rate is None else f" ({arm.click_rate:.2%})"
            counts = f"{arm.users:,} users, {arm.impressions:,} impressions, {arm.clicks:,} {outcome}"
            lines.append(f"  {role} {arm.version}: {counts}{rate}")
        if self.finding:
            measure = f"Rate of {' or '.join(self.targets)}" if self.targets else "Click rate"
            lines.append(f"  {measure} {self.finding}.")
        else:
            lines.append(
                f"  Too early to compare: each arm needs impressions of {MIN_USERS} users, and outcomes."
            )
        for name, each in (self.objectives | self.behaviors).items():
            counts = f"{each.champion.clicks:,} under the champion and {each.trial.clicks:,} in the trial"
            lines.append(f"    {name}: {counts}{f'; {each.finding}' if each.finding else ''}.")
        return lines + [f"    {name} value per user: {each}." for name, each in self.value_per_user.items()]


def in_trial(trial: AbTest, user_id: str) -> bool:
    """Returns whether the user is in the trial's arm.

    It hashes the version with the user id, so raising the share only adds users, and each version gets
    others.
    """
    draw = hashlib.blake2b(f"{trial.version}:{user_id}".encode(), digest_size=8).digest()
    return int.from_bytes(draw) < trial.share * 2**64


def plan_trial(registry_state: RegistryState, version: str, share: float) -> AbTest:
    """Validates and returns the trial to run. A new share moves users, so it restarts the comparison."""
    if not 0 < share < 1:
        raise InputError(f"--share is {share:g}. It must lie between 0 and 1, such as 0.1 for a tenth.")
    registry_state.servable(version)
    if registry_state.champion_name is None:
        raise InputError("A trial runs beside a champion, and there is none.")
    if registry_state.champion_name == version:
        raise InputError(f"{version} is the champion. A trial is for another version.")
    if registry_state.trial and registry_state.trial.version != version:
        raise InputError(
            f"{registry_state.trial.version} is on trial already. End that with `seqrank trial --end`."
        )
    if registry_state.trial and registry_state.trial.share == share:
        return registry_state.trial
    return AbTest(version=version, share=share, started=clock.now())


def start_trial(workspace: Workspace, version: str, share: float) -> AbTest:
    def change(registry_state: RegistryState) -> AbTest:
        registry_state.trial = plan_trial(registry_state, version, share)
        return registry_state.trial

    return Registry(workspace).update(change)


def end_trial(workspace: Workspace) -> AbTest | None:
    def change(registry_state: RegistryState) -> AbTest | None:
        ended, registry_state.trial = registry_state.trial, None
        return ended

    return Registry(workspace).update(change)


def compare(workspace: Workspace) -> AbTestReport | None:
    """Returns the trial's results, from the log and the journal. Users count in their assigned arm."""
    registry_state = Registry(workspace).read()
    if (trial := registry_state.trial) is None:
        return None
    from seqrank.release.user_ctr import outcomes_by_user

    # A model that learnt from impressions predicts their clicks, whatever the config's targets are.
    sampled = registry_state.version(trial.version).verdict.sampled_negatives
    targets = list(workspace.config().requests.target_behaviors or ()) if sampled else []
    versions = (registry_state.champion, registry_state.version(trial.version))
    objectives = {
        name: each.objective for one in versions if one for name, each in one.verdict.objectives.items()
    }
    avoided = {name for name, each in objectives.items() if each.weight < 0}
    found = outcomes_by_user(workspace, trial.started, targets, list(objectives.values()))
    # The champion's arm is whichever version was champion at the time.
    later = (move.before for move in registry_state.moves if move.at > trial.started)
    champions = ", ".join(dict.fromkeys(filter(None, [*later, registry_state.champion_name])))

    def rates(outcomes: Sequence[tuple[str, int, int]], name: str = "") -> Comparison:
        control, tried = _by_arm(trial, ((user_id, (shown, hits)) for user_id, shown, hits in outcomes))
        return Comparison.of(Arm.of(champions, control), Arm.of(trial.version, tried), name not in avoided)

    def values(sums: Sequence[tuple[str, float]], name: str) -> ValueComparison:
        control, tried = map(ValueArm.of, _by_arm(trial, sums))
        return ValueComparison.of(control, tried, name not in avoided)

    return AbTestReport(
        **dict(rates(found.main)),
        share=trial.share,
        since=trial.started,
        targets=targets or None,
        objectives={name: rates(outcomes, name) for name, outcomes in found.objectives.items()},
        behaviors={name: rates(outcomes) for name, outcomes in found.behaviors.items()},
        value_per_user={name: values(sums, name) for name, sums in found.values.items()},
    )


def _by_arm[T](trial: AbTest, by_user: Iterable[tuple[str, T]]) -> tuple[list[T], list[T]]:
    """Splits users' figures into those of the champion's arm and those of the trial's."""
    arms: tuple[list[T], list[T]] = ([], [])
    for user_id, figure in by_user:
        arms[in_trial(trial, user_id)].append(figure)
    return arms
