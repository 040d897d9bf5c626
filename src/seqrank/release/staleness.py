"""Finds signs that the daily retrain is not keeping up, for `seqrank status --check`."""

from itertools import takewhile

from seqrank.core.clock import DAY
from seqrank.core.config.release import AlertsConfig
from seqrank.release.registry import RegistryState


def problems(
    registry_state: RegistryState, watermark: int | None, config: AlertsConfig, now: int
) -> list[str]:
    """Returns a message for each alert: an old champion, old data, or too many challengers not promoted."""
    found = []
    if (champion := registry_state.champion) is None:
        found.append("There is no champion.")
    elif (age := (now - champion.created) / DAY) > config.champion_days:
        found.append(f"The champion is {age:.1f} days old; alerts.champion_days is {config.champion_days:g}.")
    if watermark is not None and (age := (now - watermark) / DAY) > config.data_days:
        found.append(
            f"The newest published event is {age:.1f} days old; alerts.data_days is {config.data_days:g}."
        )
    streak = list(
        takewhile(
            lambda each: each.outcome != "promoted" and each is not champion, registry_state.versions[::-1]
        )
    )
    if len(streak) >= config.rejections:
        found.append(f"The last {len(streak)} challengers were not promoted. `seqrank models` says why.")
    return found
