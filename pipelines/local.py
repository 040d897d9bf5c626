"""Runs the steps on this machine: `seqrank run`.

A run's outputs go to `<workdir>/runs/<run key>/`. A cached step is skipped if its output there was made
from the same inputs and config, so a run that was cut short resumes.
"""

import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from seqrank.components.steps import BY_NAME, MODELS, STEPS, Step, ancestors, earlier_than
from seqrank.core.config import Config
from seqrank.core.config.models import ModelsConfig
from seqrank.core.documents import digest
from seqrank.core.resources import explain_full_disk
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.run_folders import runs_folder
from seqrank.pipelines.parallel_training import TrainingPool
from seqrank.release.registry import Version

DONE = ".done"  # in a finished step's output folder; it holds the step's cache key


def run_pipeline(config: Config) -> Version:
    """Runs every step, and returns the challenger's version, promoted or not."""
    _check_training(config)
    train = BY_NAME["train"]
    _, *before_training = earlier_than(train)
    needed = ancestors(train)
    with runs_folder(Workspace(config.workdir)) as runs, explain_full_disk(runs), TrainingPool() as pool:
        run = LocalRun(config, _ingest(config, runs))
        for step in (each for each in before_training if each in needed):
            run.execute(step)
        key = run.cache_key(train)
        untrained = {out.name: _emptied(out) for out in run.models if not _is_done(out, key)}
        with pool.training(config, run.folder / "dataset", untrained, lambda out: _mark_done(out, key)):
            for step in (each for each in before_training if each not in needed):
                run.execute(step)
        results = {step.name: run.execute(step) for step in STEPS[STEPS.index(train) + 1 :]}
    return results["deploy"]


@dataclass(frozen=True)
class LocalRun:
    config: Config
    folder: Path

    @property
    def models(self) -> list[Path]:
        return [self.folder / MODELS / name for name in dict.fromkeys(self.config.train.models)]

    def execute(self, step: Step) -> Any:
        """Calls the step's function and returns its result. Returns None if its cached output is current."""
        inputs = {name: self.models if name == MODELS else self.folder / name for name in step.inputs}
        if step.output is None:
            return step.function()(self.config, **inputs)
        out, key = self.folder / step.output, self.cache_key(step) if step.cached else ""
        if step.cached and _is_done(out, key):
            return None
        result = step.function()(self.config, **inputs, out=_emptied(out))
        if step.cached:
            _mark_done(out, key)
        return result

    def cache_key(self, step: Step) -> str:
        """Hashes the step's config sections and inputs. The run's folder already depends on the code."""
        sources = (each for each in STEPS if each.output in step.inputs)
        inputs = (self.cache_key(each) if each.cached else self._content_digest(each) for each in sources)
        return digest(self.config.model_dump_json(include=set(step.sections)), *inputs)

    def _content_digest(self, step: Step) -> str:
        files = sorted(each for each in (self.folder / str(step.output)).rglob("*") if each.is_file())
        return digest(*(part for file in files for part in (file.name, file.read_bytes())))


def _check_training(config: Config) -> None:
    """Raises now what would otherwise fail only in the training processes, after the data is prepared."""
    if not find_spec("torch"):
        raise ModuleNotFoundError("No module named 'torch'", name="torch")
    # The other settings cannot fail this check, which would import PyTorch into this process.
    if config.train.device == "cuda" or not set(config.train.models) <= set(ModelsConfig.model_fields):
        from seqrank.components.train import check_training

        check_training(config)


def _ingest(config: Config, runs: Path) -> Path:
    """Runs the ingest step, and returns the run's folder, whose name depends on the manifest."""
    from seqrank.components.ingest import ingest
    from seqrank.components.standing import run_key

    manifest = ingest(config, runs / ".manifest")
    folder = runs / run_key(config, manifest)
    manifest.save(folder / "manifest")
    folder.touch()
    _prune(runs, config.retention.runs)
    return folder


def _is_done(out: Path, key: str) -> bool:
    return (out / DONE).exists() and (out / DONE).read_text() == f"{key}\n"


def _mark_done(out: Path, key: str) -> None:
    (out / DONE).write_text(f"{key}\n")


def _emptied(out: Path) -> Path:
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    return out


def _prune(runs: Path, keep: int) -> None:
    """Removes all but the `keep` run folders that were used last."""
    folders = sorted(
        (each for each in runs.iterdir() if not each.name.startswith(".")),
        key=lambda each: each.stat().st_mtime_ns,
    )
    for folder in folders[:-keep]:
        shutil.rmtree(folder)
