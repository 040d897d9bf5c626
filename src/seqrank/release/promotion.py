"""Applies a verdict to the registry: records it, promotes the version, then confirms or reverts that."""

from seqrank.core import clock
from seqrank.core.errors import ConflictError
from seqrank.release.registry import Registry, RegistryState, Version
from seqrank.release.verdict import Verdict

UNFINISHED = "its deployment did not finish"


def recorded(registry_state: RegistryState, verdict: Verdict) -> Version | None:
    """Returns the version that an earlier attempt at the same run recorded, if there is one."""
    for version in reversed(registry_state.versions):
        known = version.verdict
        same_decision = (known.against, known.promote) == (verdict.against, verdict.promote)
        if known.run == verdict.run and (same_decision or version.name == registry_state.champion_name):
            return version
    return None


def record(registry: Registry, verdict: Verdict, trained_until: int) -> Version:
    """Adds a version for the verdict, or returns the one that an earlier attempt added."""

    def change(registry_state: RegistryState) -> Version:
        if version := recorded(registry_state, verdict):
            return version
        version = Version(
            name=f"v{len(registry_state.versions) + 1}",
            created=clock.now(),
            trained_until=trained_until,
            verdict=verdict,
            withheld=UNFINISHED if verdict.promote else None,
        )
        registry_state.versions.append(version)
        return version

    return registry.update(change)


def promote(registry: Registry, name: str) -> None:
    """Makes the version the champion. Raises ConflictError if the champion has changed or is pinned."""

    def change(registry_state: RegistryState) -> str | None:
        version, champion = registry_state.servable(name), registry_state.champion_name
        if champion == name:
            return None
        if registry_state.pinned or champion != version.verdict.against:
            judged = f"against {version.verdict.against}" if version.verdict.against else "as a first model"
            version.withheld = f"it was judged {judged}, but {champion} was made champion in the meantime"
            return version.withheld
        registry_state.move("promote", [*registry_state.champion_history, name], version.verdict.reason)
        return None

    if lost := registry.update(change):
        raise ConflictError(
            f"{name} was not promoted: {lost}. Run again to judge it against the new champion."
        )


def settle(registry: Registry, name: str, withheld: str | None) -> Version:
    """Records how a deployment ended. With a `withheld` reason, the previous champion is restored."""

    def change(registry_state: RegistryState) -> Version:
        version = registry_state.version(name)
        version.withheld = withheld
        if withheld and registry_state.champion_name == name:
            registry_state.move("revert", registry_state.champion_history[:-1], withheld)
        return version

    return registry.update(change)
