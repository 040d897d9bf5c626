"""What each running worker serves, and waiting for all of them to serve a version."""

import time
from collections import defaultdict
from typing import ClassVar

from seqrank.core import clock
from seqrank.core.config import Config
from seqrank.core.documents import Document
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace

BEAT_SECONDS = 3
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
    degraded: str | None = None
    writer: bool = False
    erased: int | None = None  # how many erased users it keeps out, once it serves

    @property
    def name(self) -> str:
        return f"{self.replica}-{self.pid}.json"


def running_workers(workspace: Workspace) -> list[Heartbeat]:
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
    workspace, deadline = Workspace(config.workdir), time.monotonic() + config.serving.rollout_seconds
    while True:
        replicas: dict[str, list[Heartbeat]] = defaultdict(list)
        for beat in running_workers(workspace):
            if version in beat.refused:
                raise SeqrankError(f"Replica {beat.replica} refused {version}: {beat.refused[version]}")
            replicas[beat.replica].append(beat)
        lagging = [
            f"{name} (worker {beat.pid} serves {beat.version or 'nothing'})"
            for name, beats in replicas.items()
            for beat in beats
            if beat.version != version
        ]
        # A worker that has yet to report reads the pointer as it starts, so it matters only to the count.
        whole = sum(len(beats) >= beats[0].workers for beats in replicas.values())
        if not lagging and whole >= at_least:
            return
        if time.monotonic() > deadline:
            cause = ", ".join(lagging) or f"{whole} of the {at_least} replicas expected are running"
            raise SeqrankError(
                f"After {config.serving.rollout_seconds:g} s (serving.rollout_seconds), not every replica "
                f"serves {version}: {cause}."
            )
        time.sleep(0.1 if workspace.root.is_local else 1)


def await_erasures(workspace: Workspace, count: int, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while lagging := [
        beat.replica for beat in running_workers(workspace) if beat.erased is not None and beat.erased < count
    ]:
        if time.monotonic() > deadline:
            raise SeqrankError(
                f"After {seconds:g} s (serving.rollout_seconds), replica {lagging[0]} has not taken up the "
                "erasure. Its /status says why. Restart it, and repeat this command."
            )
        time.sleep(0.1 if workspace.root.is_local else 1)
