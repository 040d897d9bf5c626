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
from seqrank.components.runner.remote_artifacts import FAILURES, expire, fetch_tree, first_failure, send_tree
from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.documents import digest
from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.features.offline.dataset import DatasetInfo
from seqrank.scoring.model_card import BUNDLE, verified_card

POLL_SECONDS = 10.0
LEFT_BEHIND = timedelta(days=3)  # past a job's deadline: for so long, a retry resumes from its checkpoints


def train_job(config: Config, model: str, dataset: Path, out: Path, image: str) -> None:
    """Leaves in `out` what `train` would. Repeating it finds the same job, or else that job's checkpoints."""
    text, jobs = config_text(config), Workspace(config.workdir).jobs
    # With what JobSet appends, a pod's name must fit in 63 characters.
    name = f"seqrank-{model.replace('_', '-')[:16]}-{digest(text, model, image, DatasetInfo.load(dataset))}"
    folder = jobs / name
    job = TrainJob(name, config.cluster.service.context)
    expire(jobs, LEFT_BEHIND + timedelta(hours=config.cluster.pods.train.deadline_hours))

    def start() -> None:
        folder.remove("out")
        folder.write("params.yaml", text.encode())
        with progress.task(f"Copying the dataset to {folder}"):
            send_tree(dataset, folder / "dataset")
        places = (f"{part}={folder / part}" for part in ("dataset", "out", "checkpoints"))
        arguments = ["step", "train", f"--config={folder}/params.yaml", f"model={model}", *places]
        job_lease.renew(folder)
        job.create(train_job_manifest(name, config.cluster.pods, image, arguments, folder.url))

    with _deleting_when_stopped(job), progress.task(f"Training {model} in the TrainJob {name}"):
        if inherited := job.read() is not None:
            progress.log.info("Found the TrainJob %s of an earlier attempt.", name)
            fault = _wait(job, folder)
            # It ends with that attempt's pod or lease, through no fault of its own.
            if fault and not first_failure(folder / "out"):
                job.delete()
                inherited = False
        if not inherited:
            start()
            fault = _wait(job, folder)
    if fault:
        job.delete()
        folder.remove("dataset")
        folder.remove(job_lease.LEASE)
        raise fault
    (folder / "out").remove(FAILURES)  # of attempts that a restart got past
    fetch_tree(folder / "out", out)
    job.delete()
    jobs.remove(name)
    verified_card(out / BUNDLE)


def _wait(job: TrainJob, folder: Folder) -> SeqrankError | None:
    seen: dict[str, None] = {}
    while True:
        job_lease.renew(folder)
        if (conditions := job.read()) is None:
            return SeqrankError(f"The TrainJob {job.name} was deleted before it finished.")
        if "Complete" in conditions:
            return None
        # Noted as they appear: a restart replaces the pods, and a deadline removes them.
        for trouble in [*job.troubles(), *filter(None, [conditions.get("Suspended")])]:
            if trouble not in seen:
                seen[trouble] = None
                progress.log.warning("%s", trouble)
        failure = first_failure(folder / "out")
        if failure and failure.exit_code:  # each restart would meet it again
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
    """The quickest way to free a cancelled run's GPUs. An evicted step resumes from the checkpoints."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except SystemExit, KeyboardInterrupt:
        job.delete()
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
