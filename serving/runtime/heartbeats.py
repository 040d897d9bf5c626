"""The heartbeat files in which workers report their state, and functions that wait on them."""

from collections import Counter
from collections.abc import Callable
from typing import ClassVar

from seqrank.core import clock
from seqrank.core.config import Config
from seqrank.core.documents import Document
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import StoreLocation
from seqrank.serving.polling import poll

HEARTBEAT_SECONDS = 3
SILENT_SECONDS = 20  # after which a worker is taken for dead


class Heartbeat(Document):
    FILE: ClassVar[str] = "heartbeat.json"

    replica: str  # the host, and the process that supervises the workers
    pid: int
    workers: int  # that the replica is meant to have
    at: int
    version: str | None = None
    trial: str | None = None
    refused: dict[str, str] = {}
    features: str | None = None  # the fingerprint of the published data
    store: StoreLocation | None = None
    degraded: str | None = None
    writer: bool = False
    erased: int | None = None  # how many erased users it keeps out, once it serves

    @property
    def name(self) -> str:
        return f"{self.replica}-{self.pid}.json"


def running_workers(workspace: Workspace) -> list[Heartbeat]:
    """Returns the recent heartbeats, and deletes those that are over an hour old."""
    folder, beats = workspace.replicas, []
    for name in folder.names():
        if (stored := folder.read(name)) is not None:
            beat = Heartbeat.parse(stored, f"{folder}/{name}")
            if (silence := clock.now() - beat.at) < SILENT_SECONDS * clock.SECOND:
                beats.append(beat)
            elif silence > clock.HOUR:
                folder.remove(name)
    return beats


def await_replicas(config: Config, version: str, at_least: int = 0) -> None:
    """Waits until every worker serves `version`, and at least that many replicas are running."""

    def check(beats: list[Heartbeat]) -> str | None:
        for beat in beats:
            if version in beat.refused:
                raise SeqrankError(f"Replica {beat.replica} refused {version}: {beat.refused[version]}")
        lagging = ", ".join(
            f"{beat.replica} (worker {beat.pid} serves {beat.version or 'nothing'})"
            for beat in beats
            if beat.version != version
        )
        # A worker with no heartbeat yet will load the new champion, so it only affects the count.
        reporting = Counter((beat.replica, beat.workers) for beat in beats)
        whole = sum(count >= workers for (_, workers), count in reporting.items())
        return lagging or (
            f"{whole} of the {at_least} replicas expected are running" if whole < at_least else None
        )

    _await(config, f"serves {version}", check)


def await_erasures(config: Config, count: int) -> None:
    """Waits until every serving worker knows of `count` erased users."""

    def check(beats: list[Heartbeat]) -> str | None:
        behind = [beat.replica for beat in beats if beat.erased is not None and beat.erased < count]
        return f"see /status of {behind[0]}, restart it, and repeat this command" if behind else None

    _await(config, "has taken up the erasure", check)


def await_store(config: Config, store: StoreLocation) -> None:
    """Waits until every serving worker uses `store`."""

    def check(beats: list[Heartbeat]) -> str | None:
        behind = [beat.replica for beat in beats if beat.version and beat.store != store]
        return f"see /status of {behind[0]}, restart it, and run again" if behind else None

    _await(config, "uses the new store", check)


def _await(config: Config, goal: str, check: Callable[[list[Heartbeat]], str | None]) -> None:
    workspace, seconds = Workspace(config.workdir), config.serving.rollout_seconds
    pause = 0.1 if workspace.root.is_local else 1
    if problem := poll(lambda: check(running_workers(workspace)), seconds, pause):
        raise SeqrankError(
            f"After {seconds:g} s (serving.rollout_seconds), not every replica {goal}: {problem}."
        )
