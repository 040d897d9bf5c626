"""Runs one step by name, with text arguments. DVC and KFP call the step functions through this."""

import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

from seqrank.components.runner.job_lease import exit_when_lapsed
from seqrank.components.runner.remote_artifacts import uploading_output
from seqrank.components.steps import BY_NAME
from seqrank.core.config import Config
from seqrank.core.errors import InputError
from seqrank.core.resources import explain_full_disk
from seqrank.core.storage.folder import Folder


class Skipped(NamedTuple):
    reason: str


def run_step(name: str, config: Config, arguments: Sequence[str]) -> Any:
    """Calls the step's function, and returns its result.

    Each argument is `name=value`, for a parameter of that function. Repeat one to give a list. In a list, a
    value with `{model}` in it stands for each of `train.models`. `out` may be an s3:// URL.
    """
    if name not in BY_NAME:
        raise InputError(f'There is no step "{name}". Steps: {", ".join(BY_NAME)}.')
    given: dict[str, list[str]] = {}
    for argument in arguments:
        key, _, value = argument.partition("=")
        given.setdefault(key, []).append(value)
    if is_experiment() and BY_NAME[name].releases:
        for out in given.get("out", ()):
            Folder(out).write("skipped", b"")
        return Skipped(f"This is an experiment, so {name} is skipped.")
    if "://" not in (out := given.get("out", [""])[-1]):
        return _call(name, config, given)
    exit_when_lapsed()
    with uploading_output(Folder(out)) as scratch:
        return _call(name, config, given | {"out": [str(scratch)]})


def is_experiment() -> bool:
    """True under `dvc exp run`, which must leave the workspace unchanged."""
    return "DVC_EXP_BASELINE_REV" in os.environ


def _call(name: str, config: Config, given: dict[str, list[str]]) -> Any:
    step = BY_NAME[name].function()
    signature = inspect.signature(step)
    try:
        signature.bind(config, **given)
    except TypeError as error:
        wanted = " ".join(f"{key}=..." for key in list(signature.parameters)[1:])
        raise InputError(f"The {name} step takes {wanted}: {error}.") from error
    values = {
        key: _typed(signature.parameters[key].annotation, texts, config) for key, texts in given.items()
    }
    # A queued experiment runs in a copy of the project, which lacks the workspace and untracked data.
    if is_experiment() and "DVC_ROOT" in os.environ:
        os.chdir(os.environ["DVC_ROOT"])
    with explain_full_disk(Path(config.workdir)):
        return step(config, **values)


def _typed(annotation: Any, texts: list[str], config: Config) -> Any:
    """Converts an argument's text to the type that the function's parameter is annotated with."""
    if annotation == Sequence[Path]:
        each = (text.replace("{model}", model) for text in texts for model in config.train.models)
        return [Path(text).absolute() for text in dict.fromkeys(each)]
    kinds, text = get_args(annotation) or (annotation,), texts[-1]
    if Path not in kinds or ("://" in text and str in kinds):
        return text
    if "://" in text:
        raise InputError(f"{text}: this step reads and writes that on a disk, so give a local path.")
    return Path(text).absolute()
