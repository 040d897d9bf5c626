"""A/B tests, called trials: assigns a share of the users to a version, and compares it with the champion."""

import hashlib
import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

import numpy as np

from seqrank.core import clock
from seqrank.core.documents import Record
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import AbTest, Registry, RegistryState

MIN_USERS = 30  # in each arm, for an interval
Z_95 = NormalDist().inv_cdf(0.975)


class Arm(Record):
    version: str
    users: int
    impressions: int
    clicks: int
    click_rate: float | None
    variance: float | None  # of the click rate

    @classmethod
    def of(cls, version: str, users: Sequence[tuple[int, int]]) -> Arm:
        """Summarises one arm from each user's impressions and clicks.

        The variance uses the delta method, since users are the unit of randomisation.
        """
        count, shown, clicks = len(users), sum(each[0] for each in users), sum(each[1] for each in users)
        rate, variance = clicks / shown if shown else None, None
        if rate is not None and count >= MIN_USERS:
            variance = sum((hits - rate * seen) ** 2 for seen, hits in users) * count / (count - 1) / shown**2
        return cls(
            version=version, users=count, impressions=shown, clicks=clicks, click_rate=rate, variance=variance
        )


class Comparison(Record):
    """How often an impression led to one outcome, in each arm. An arm's `clicks` count that outcome."""

    champion: Arm
    trial: Arm
    difference: float | None  # the trial's rate less the champion's
    interval: tuple[float, float] | None  # 95%
    more_is_better: bool = True  # false for an objective with a negative weight

    @classmethod
    def of(
        cls,
        trial: AbTest,
        champions: str,
        outcomes: Sequence[tuple[str, int, int]],
        more_is_better: bool = True,
    ) -> Comparison:
        arms: dict[bool, list[tuple[int, int]]] = {False: [], True: []}
        for user_id, shown, hits in outcomes:
            arms[in_trial(trial, user_id)].append((shown, hits))
        champion, tried = Arm.of(champions, arms[False]), Arm.of(trial.version, arms[True])
        difference, interval = _difference(
            (champion.click_rate, champion.variance), (tried.click_rate, tried.variance)
        )
        return Comparison(
            champion=champion,
            trial=tried,
            difference=difference,
            interval=interval,
            more_is_better=more_is_better,
        )

    @property
    def finding(self) -> str | None:
        if self.difference is None or self.interval is None:
            return None
        low, high = self.interval
        points = f"{100 * self.difference:+.2f} points (95% interval {100 * low:+.2f} to {100 * high:+.2f})"
        return f"{points}: {_who_leads(self.interval, self.more_is_better)}"


class ValueArm(Record):
    users: int  # with an event or an impression
    value: float
    value_per_user: float | None
    variance: float | None  # of the value per user

    @classmethod
    def of(cls, sums: Sequence[float]) -> ValueArm:
        return cls(
            users=len(sums),
            value=math.fsum(sums),
            value_per_user=fmean(sums) if sums else None,
            variance=float(np.var(sums, ddof=1)) / len(sums) if len(sums) >= MIN_USERS else None,
        )


class ValueComparison(Record):
    """The sum of one behaviour's `value` for each user, in each arm."""

    champion: ValueArm
    trial: ValueArm
    difference: float | None  # the trial's value per user less the champion's
    interval: tuple[float, float] | None  # 95%
    more_is_better: bool = True

    @classmethod
    def of(cls, trial: AbTest, sums: Sequence[tuple[str, float]], more_is_better: bool) -> ValueComparison:
        arms: dict[bool, list[float]] = {False: [], True: []}
        for user_id, value in sums:
            arms[in_trial(trial, user_id)].append(value)
        champion, tried = ValueArm.of(arms[False]), ValueArm.of(arms[True])
        difference, interval = _difference(
            (champion.value_per_user, champion.variance), (tried.value_per_user, tried.variance)
        )
        return cls(
            champion=champion,
            trial=tried,
            difference=difference,
            interval=interval,
            more_is_better=more_is_better,
        )

    def __str__(self) -> str:
        ours, theirs = (_amount(arm.value_per_user) for arm in (self.champion, self.trial))
        means = f"{ours} under the champion and {theirs} in the trial"
        if self.interval is None:
            return means
        change, low, high = (_amount(each, "+") for each in (self.difference, *self.interval))
        leader = _who_leads(self.interval, self.more_is_better)
        return f"{means}; {change} (95% interval {low} to {high}): {leader}"


def _difference(
    champion: tuple[float | None, float | None], trial: tuple[float | None, float | None]
) -> tuple[float | None, tuple[float, float] | None]:
    """Returns the trial's mean less the champion's, and its interval, from each arm's mean and variance."""
    if champion[0] is None or trial[0] is None:
        return None, None
    difference = trial[0] - champion[0]
    if champion[1] is None or trial[1] is None or not (champion[0] or trial[0]):
        return difference, None
    margin = Z_95 * math.sqrt(champion[1] + trial[1])
    return difference, (difference - margin, difference + margin)


def _who_leads(interval: tuple[float, float], more_is_better: bool) -> str:
    if interval[0] <= 0 <= interval[1]:
        return "no clear difference"
    return "the trial is ahead" if (interval[0] > 0) == more_is_better else "the champion is ahead"


def _amount(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign},.4f}"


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
    from seqrank.ingest.labels.user_ctr import outcomes_by_user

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
    return AbTestReport(
        **dict(Comparison.of(trial, champions, found.main)),
        share=trial.share,
        since=trial.started,
        targets=targets or None,
        objectives={
            name: Comparison.of(trial, champions, outcomes, name not in avoided)
            for name, outcomes in found.objectives.items()
        },
        behaviors={
            name: Comparison.of(trial, champions, outcomes) for name, outcomes in found.behaviors.items()
        },
        value_per_user={
            name: ValueComparison.of(trial, sums, name not in avoided) for name, sums in found.values.items()
        },
    )
