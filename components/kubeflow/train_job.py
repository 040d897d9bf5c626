"""The train step on more than one GPU or node: it hands the work to Kubeflow Trainer, and waits."""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from seqrank.components.kubeflow.configure import config_text
from seqrank.components.kubeflow.trainjob_client import TrainJob, train_job_manifest
from seqrank.components.runner import job_lease
from seqrank.components.runner.remote_artifacts import (
    FAILURES,
    download_tree,
    expire,
    first_failure,
    upload_tree,
)
from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.documents import digest
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.features.offline.dataset import DatasetInfo
from seqrank.scoring.model_card import BUNDLE, verified_card

POLL_SECONDS = 10.0
KEPT = timedelta(days=3)  # how long a job's checkpoints are kept after its deadline


def train_job(config: Config, model: str, dataset: Path, out: Path, image: str) -> None:
    """Writes the same to `out` as `train`. A retry finds the same job, or resumes from its checkpoints."""
    text, jobs = config_text(config), Workspace(config.workdir).jobs
    # With what JobSet appends, a pod's name must fit in 63 characters.
    name = f"seqrank-{model.replace('_', '-')[:16]}-{digest(text, model, image, DatasetInfo.load(dataset))}"
    folder = jobs / name
    job = TrainJob(name, config.cluster.service.context)
    expire(jobs, KEPT + timedelta(hours=config.cluster.pods.train.deadline_hours))

    def start() -> None:
        folder.remove("out")
        folder.write("params.yaml", text.encode())
        with progress.task(f"Copying the dataset to {folder}"):
            upload_tree(dataset, folder / "dataset")
        places = (f"{part}={folder / part}" for part in ("dataset", "out", "checkpoints"))
        arguments = ["step", "train", f"--config={folder}/params.yaml", f"model={model}", *places]
        job_lease.renew(folder)
        job.create(train_job_manifest(name, config.cluster.pods, image, arguments, folder.url))

    with _deleting_when_stopped(job), progress.task(f"Training {model} in the TrainJob {name}"):
        if inherited := job.read() is not None:
            progress.log.info("Found the TrainJob %s of an earlier attempt.", name)
            error = _wait(job, folder)
            # If no rank failed, the job only ended with that attempt's pod or lease, so start another.
            if error and not first_failure(folder / "out"):
                job.delete()
                inherited = False
        if not inherited:
            start()
            error = _wait(job, folder)
    if error:
        job.delete()
        folder.remove("dataset")
        folder.remove(job_lease.LEASE)
        raise error
    (folder / "out").remove(FAILURES)  # left by attempts before a successful restart
    download_tree(folder / "out", out)
    job.delete()
    jobs.remove(name)
    verified_card(out / BUNDLE)


def _wait(job: TrainJob, folder: Folder) -> SeqrankError | None:
    """Polls the job and renews its lease until it ends. Returns its error, or None if it succeeded."""
    seen: dict[str, None] = {}
    while True:
        job_lease.renew(folder)
        if (conditions := job.read()) is None:
            return SeqrankError(f"The TrainJob {job.name} was deleted before it finished.")
        if "Complete" in conditions:
            return None
        # Collect problems as they appear, since a restart replaces the pods, and a deadline removes them.
        for problem in [*job.pod_problems(), *filter(None, [conditions.get("Suspended")])]:
            if problem not in seen:
                seen[problem] = None
                progress.log.warning("%s", problem)
        failure = first_failure(folder / "out")
        if failure and failure.exit_code:  # a restart would hit the same error
            return (InputError if failure.exit_code == InputError.exit_code else SeqrankError)(
                failure.message
            )
        if "Failed" in conditions:
            causes = [*list(seen)[-3:], *([failure.message] if failure else [])]
            return SeqrankError(
                "\n".join([f"The TrainJob {job.name} failed. {conditions['Failed']}", *causes])
            )
        time.sleep(POLL_SECONDS)


@contextmanager
def _deleting_when_stopped(job: TrainJob) -> Iterator[None]:
    """Deletes the job on SIGTERM or Ctrl-C, which frees its GPUs. Its checkpoints stay for a retry."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except SystemExit, KeyboardInterrupt:
        job.delete()
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
