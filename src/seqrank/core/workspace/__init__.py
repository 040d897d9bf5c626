"""The workspace: the folder or S3 prefix that holds all state that outlives a run.

In: its path. Out: a `Folder` for each part of it, and the documents that say what is current. Read
`Workspace` below first, then `manifest.py` for the log and `feature_pointer.py` for what is served.
"""

from pathlib import Path
from typing import ClassVar

from seqrank.core.config import Config
from seqrank.core.documents import Document
from seqrank.core.errors import InputError
from seqrank.core.storage.folder import Folder


class SavedConfig(Document):
    """The config of the last run that published. `serve`, `score` and `status` use it."""

    FILE: ClassVar[str] = "workspace.json"

    config: Config


class Workspace:
    """A local folder or an S3 prefix. None of it is ever a DVC or KFP output."""

    def __init__(self, url: str | Path) -> None:
        self.root = Folder(url)
        self.log = self.root / "log"  # partitions that passed validation, and their manifest
        self.staging = self.root / "staging"  # partitions of a run that has not published yet
        self.rejected = self.root / "rejected"  # rejected rows, with their reasons
        self.features = self.root / "features"  # item state for the service
        self.feast = self.root / "feast"
        self.journal = self.root / "journal"
        self.acknowledged = self.root / "acknowledged"  # records that detect a lost journal
        self.served = self.root / "served"  # the log of served rankings
        self.replicas = self.root / "replicas"  # what each running worker is serving
        self.registry = self.root / "registry"
        self.runs = self.root / "runs"  # artifacts of `seqrank run`
        self.jobs = self.root / "jobs"  # what a Kubeflow Trainer job reads and writes while it runs
        self.failures = self.root / "failures"  # bad input that a Kubeflow run has just failed on
        self.reports = self.root / "reports"

    def __str__(self) -> str:
        return str(self.root)

    def config(self) -> Config:
        settings = self.root.load(SavedConfig)
        if settings is None:
            raise InputError(f"No run has published to {self} yet. Start one with `seqrank run`.")
        return settings.config.model_copy(update={"workdir": self.root.url})
