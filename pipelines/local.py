"""The whole job in this process: `seqrank run`."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from seqrank.components.deploy import deploy
from seqrank.components.evaluate import evaluate
from seqrank.components.features import features
from seqrank.components.gate import gate
from seqrank.components.ingest import ingest
from seqrank.components.publish import publish
from seqrank.components.standing import run_key, standing
from seqrank.components.validate import validate
from seqrank.core.config import Config
from seqrank.core.config.models import ModelsConfig
from seqrank.core.documents import digest
from seqrank.core.errors import ConflictError
from seqrank.core.machine import naming_a_full_disk
from seqrank.core.workspace import Workspace
from seqrank.pipelines.trainers import training
from seqrank.release.evaluation import Standing
from seqrank.release.registry import Version

DONE = ".done"


def run_pipeline(config: Config) -> Version:
    """Returns the challenger's version, promoted or not. A run that was cut short resumes."""
    if config.train.device == "cuda" or not set(config.train.models) <= set(ModelsConfig.model_fields):
        from seqrank.components.train import check_training  # only then is it worth importing PyTorch here

        check_training(config)
    with _runs_folder(Workspace(config.workdir)) as runs, naming_a_full_disk(runs):
        log = ingest(config, runs / ".manifest")
        run = runs / run_key(config, log)
        manifest, dataset, against = run / "manifest", run / "dataset", run / "standing"
        log.save(manifest)
        run.touch()
        _prune(runs, config.retention.runs)

        _cached(run / "checks", digest(config.checks), partial(validate, config, manifest))
        _cached(dataset, "", partial(features, config, manifest))
        models = {name: run / "models" / name for name in config.train.models}
        untrained = {name: _emptied(out) for name, out in models.items() if not _is_done(out)}
        with training(config, dataset, untrained, _mark_done):
            publish(config, manifest, dataset, run / "published")
        standing(config, manifest, against)
        key = digest(Standing.load(against))
        _cached(run / "evaluation", key, partial(evaluate, config, dataset, against, [*models.values()]))
        gate(config, run / "evaluation", run / "verdict")
        return deploy(config, run / "verdict", [*models.values()])


def _cached(out: Path, key: str, step: Callable[[Path], object]) -> None:
    """`key` names what the step reads besides that which names the run's folder."""
    if not _is_done(out, key):
        step(_emptied(out))
        _mark_done(out, key)


def _is_done(out: Path, key: str = "") -> bool:
    return (out / DONE).exists() and (out / DONE).read_text() == f"{key}\n"


def _mark_done(out: Path, key: str = "") -> None:
    (out / DONE).write_text(f"{key}\n")


def _emptied(out: Path) -> Path:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    return out


@contextmanager
def _runs_folder(workspace: Workspace) -> Iterator[Path]:
    """Holds a lock that ends with this process, however it ends.

    Runs on a remote workspace cannot see each other's locks. There the log's and the registry's
    compare-and-swap stop the later one.
    """
    remote = Path(tempfile.gettempdir(), f"seqrank-runs-{digest(str(workspace))}")
    runs = workspace.runs.local() if workspace.root.is_local else remote
    runs.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(runs / ".lock").acquire(timeout=0)
    except Timeout:
        raise ConflictError(f"Another run is using {workspace}. Wait for it to finish.") from None
    with lock:
        yield runs


def _prune(runs: Path, keep: int) -> None:
    folders = sorted(
        (each for each in runs.iterdir() if not each.name.startswith(".")),
        key=lambda each: each.stat().st_mtime_ns,
    )
    for folder in folders[:-keep]:
        shutil.rmtree(folder)
