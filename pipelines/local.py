"""The whole job in this process: `seqrank run`."""

import shutil
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from seqrank.core.config import Config
from seqrank.core.config.models import ModelsConfig
from seqrank.core.documents import digest
from seqrank.core.resources import explain_full_disk
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.run_folders import runs_folder
from seqrank.pipelines.parallel_training import TrainingPool
from seqrank.release.registry import Version

DONE = ".done"


def run_pipeline(config: Config) -> Version:
    """Returns the challenger's version, promoted or not. A run that was cut short resumes."""
    if not find_spec("torch"):  # said here, and not in a traceback of the trainers' process
        raise ModuleNotFoundError("No module named 'torch'", name="torch")
    if config.train.device == "cuda" or not set(config.train.models) <= set(ModelsConfig.model_fields):
        from seqrank.components.train import check_training  # only then is it worth importing PyTorch here

        check_training(config)
    with runs_folder(Workspace(config.workdir)) as runs, explain_full_disk(runs), TrainingPool() as trainers:
        return _release(config, _train(config, runs, trainers))


# Each step is imported when its turn comes, so that its libraries load while the trainers' process works.
def _train(config: Config, runs: Path, trainers: TrainingPool) -> Path:
    """Returns the run's folder."""
    from seqrank.components.features import features
    from seqrank.components.ingest import ingest
    from seqrank.components.standing import run_key

    log = ingest(config, runs / ".manifest")
    run = runs / run_key(config, log)
    manifest, dataset = run / "manifest", run / "dataset"
    log.save(manifest)
    run.touch()
    _prune(runs, config.retention.runs)

    from seqrank.components.validate import validate

    _cached(run / "checks", digest(config.checks), partial(validate, config, manifest))
    _cached(dataset, "", partial(features, config, manifest))
    untrained = {out.name: _emptied(out) for out in _models(config, run) if not _is_done(out)}
    with trainers.training(config, dataset, untrained, _mark_done):
        from seqrank.components.publish import publish

        publish(config, manifest, dataset, run / "published")
    return run


def _release(config: Config, run: Path) -> Version:
    from seqrank.components.deploy import deploy
    from seqrank.components.evaluate import evaluate
    from seqrank.components.gate import gate
    from seqrank.components.report import report
    from seqrank.components.standing import standing
    from seqrank.release.evaluation import ChampionRef

    models = _models(config, run)
    dataset, against, evaluation, verdict = (
        run / each for each in ("dataset", "standing", "evaluation", "verdict")
    )
    standing(config, run / "manifest", against)
    _cached(
        evaluation, digest(ChampionRef.load(against)), partial(evaluate, config, dataset, against, models)
    )
    gate(config, evaluation, verdict)
    version = deploy(config, verdict, models, run / "checks", dataset, evaluation)
    report(config, run / "checks", dataset, models, evaluation, verdict)
    return version


def _models(config: Config, run: Path) -> list[Path]:
    return [run / "models" / name for name in dict.fromkeys(config.train.models)]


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


def _prune(runs: Path, keep: int) -> None:
    folders = sorted(
        (each for each in runs.iterdir() if not each.name.startswith(".")),
        key=lambda each: each.stat().st_mtime_ns,
    )
    for folder in folders[:-keep]:
        shutil.rmtree(folder)
