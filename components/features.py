"""The features step: from the log to a dataset that is ready to train on."""

from pathlib import Path

from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.log import Manifest
from seqrank.core.workspace import Workspace
from seqrank.features.dataset import Origin, build_dataset
from seqrank.ingest.timeline import read_log
from seqrank.release.registry import Registry


def features(config: Config, manifest: Path, out: Path) -> None:
    workspace, log = Workspace(config.workdir), Manifest.load(manifest)
    with progress.task("Sorting the log"):
        timeline = read_log(workspace, log)
    parent_until = Registry(workspace).read().version(log.parent).trained_until if log.parent else None
    origin = Origin(
        fingerprint=log.fingerprint, simulated=log.simulated, parent=log.parent, parent_until=parent_until
    )
    build_dataset(timeline, config.features, config.requests, origin, out)
