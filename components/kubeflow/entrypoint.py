"""Runs one step in a KFP pod: calls its function with the container's arguments, and writes KFP's outputs."""

import json
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from redis.exceptions import RedisError

from seqrank.components.kubeflow.cache_keys import SNAPSHOTS, open_snapshot, save_snapshot
from seqrank.components.kubeflow.configure import check_servers, config_text, resolve
from seqrank.components.kubeflow.failure_cache import remembering_bad_input
from seqrank.components.kubeflow.pod_environment import adopt_storage_keys
from seqrank.components.runner.dispatch import run_step
from seqrank.core import progress
from seqrank.core.config import Config, parse_config
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.release.verdict import Verdict

KFP_ONLY = ("snapshot", "decision", "page", "metrics", "executor")  # not passed to the step
FIRST_PAUSE = 15.0


def run_pod(step: str, given: Mapping[str, str]) -> Any:
    """Runs the step and returns its result. `given` has its inputs and outputs, named as in containers.py."""
    adopt_storage_keys()
    inputs = dict(given)
    text = inputs.pop("config")
    if step == "configure":
        out, compiled = inputs.pop("resolved"), json.loads(inputs.pop("compiled"))
        config = resolve(text, compiled, **inputs)
        _retrying(config.cluster.pods.retries, lambda: check_servers(config))
        return _write(out, config_text(config))

    config = parse_config(text)
    inputs.pop("run", None)
    kfp_only = {name: inputs.pop(name) for name in list(inputs) if name in KFP_ONLY}

    def attempt() -> Any:
        with remembering_bad_input(Workspace(config.workdir), f"{step} {inputs.get('model')}"):
            return _attempt(step, config, inputs, kfp_only)

    return _retrying(config.cluster.pods.retries, attempt)


def _attempt(step: str, config: Config, inputs: Mapping[str, str], kfp_only: Mapping[str, str]) -> Any:
    workspace = Workspace(config.workdir)
    with tempfile.TemporaryDirectory(prefix="seqrank-") as scratch:
        arguments = [_argument(name, value, Path(scratch)) for name, value in inputs.items()]
        if "out" in inputs:
            shutil.rmtree(inputs["out"], ignore_errors=True)
        result = run_step(step, config, arguments)
    if "snapshot" in kfp_only:
        _write(kfp_only["snapshot"], save_snapshot(workspace, Path(inputs["out"])))
    if "page" in kfp_only:
        _write(kfp_only["page"], result)
    if isinstance(result, Verdict):
        _write_gate_outputs(result, kfp_only)
    return result


def _argument(name: str, value: str, scratch: Path) -> str:
    if name in SNAPSHOTS:
        return f"{name}={open_snapshot(value, scratch / name)}"
    return f"models={value}" if name.startswith("model_") else f"{name}={value}"


def _write_gate_outputs(verdict: Verdict, kfp_only: Mapping[str, str]) -> None:
    metrics = _metrics(verdict)
    _write(kfp_only["decision"], "promote" if verdict.promote else "reject")
    _write(kfp_only["metrics"], json.dumps(metrics, indent=1))
    # KFP's UI reads an artifact's metadata, and not its file.
    outputs = json.loads(kfp_only["executor"])["outputs"]
    outputs["artifacts"]["metrics"]["artifacts"][0]["metadata"] = metrics
    _write(outputs["outputFile"], json.dumps({"artifacts": {"metrics": outputs["artifacts"]["metrics"]}}))


def _metrics(verdict: Verdict) -> dict[str, float]:
    figures = verdict.figures | {"challenger": verdict.figures[verdict.challenger]}
    metrics = {
        f"{name}_{measure}": value
        for name, each in figures.items()
        for measure, value in each.model_dump(exclude={"interval"}, exclude_none=True).items()
    }
    counts = {"users": verdict.users, "requests": verdict.requests}
    flags = {name: int(getattr(verdict, name)) for name in ("promote", "sampled_negatives", "simulated")}
    return metrics | counts | flags


def _retrying(retries: int, attempt: Callable[[], Any]) -> Any:
    """Retries transient errors with exponential backoff. Many backends retry only pods that were lost."""
    for pause in (FIRST_PAUSE * 2**number for number in range(retries)):
        try:
            return attempt()
        except Exception as error:
            if not _is_transient(error):
                raise
            progress.log.warning("%s Trying again in %.0f s.", f"{error}".rstrip(".") + ".", pause)
            time.sleep(pause)
    return attempt()


def _is_transient(error: Exception) -> bool:
    if isinstance(error, InputError | PermissionError | FileNotFoundError):
        return False
    return isinstance(error, OSError | RedisError) or isinstance(error.__cause__, RedisError)


def _write(path: str, text: str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
