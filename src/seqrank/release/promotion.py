"""A verdict's way through the registry: recorded, promoted, then confirmed or taken back."""

from seqrank.core import clock
from seqrank.core.errors import ConflictError
from seqrank.release.registry import Registry, RegistryState, Version
from seqrank.release.verdict import Verdict

UNFINISHED = "its deployment did not finish"


def recorded(ledger: RegistryState, verdict: Verdict) -> Version | None:
    for version in reversed(ledger.versions):
        known = version.verdict
        same_decision = (known.against, known.promote) == (verdict.against, verdict.promote)
        if known.run == verdict.run and (same_decision or version.name == ledger.champion_name):
            return version
    return None


def record(registry: Registry, verdict: Verdict, trained_until: int) -> Version:
    """Gives the verdict a version, or finds the one that an earlier attempt gave it."""

    def change(ledger: RegistryState) -> Version:
        if version := recorded(ledger, verdict):
            return version
        version = Version(
            name=f"v{len(ledger.versions) + 1}",
            created=clock.now(),
            trained_until=trained_until,
            verdict=verdict,
            withheld=UNFINISHED if verdict.promote else None,
        )
        ledger.versions.append(version)
        return version

    return registry.update(change)


def promote(registry: Registry, name: str) -> None:
    """Moves the pointer, if it still names the champion that the gate judged against."""

    def change(ledger: RegistryState) -> str | None:
        version, champion = ledger.servable(name), ledger.champion_name
        if champion == name:
            return None
        if ledger.pinned or champion != version.verdict.against:
            judged = f"against {version.verdict.against}" if version.verdict.against else "as a first model"
            version.withheld = f"it was judged {judged}, but {champion} was made champion in the meantime"
            return version.withheld
        ledger.move("promote", [*ledger.reigns, name], version.verdict.reason)
        return None

    if lost := registry.update(change):
        raise ConflictError(
            f"{name} was not promoted: {lost}. Run again to judge it against the new champion."
        )


def settle(registry: Registry, name: str, withheld: str | None) -> Version:
    """Ends a deployment. With a reason to withhold the version, the pointer moves back off it."""

    def change(ledger: RegistryState) -> Version:
        version = ledger.version(name)
        version.withheld = withheld
        if withheld and ledger.champion_name == name:
            ledger.move("revert", ledger.reigns[:-1], withheld)
        return version

    return registry.update(change)
