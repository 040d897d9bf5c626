"""Writes a new project: a commented params.yaml, dvc.yaml, bentofile.yaml, and DVC's own folder."""

import math
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from seqrank.core.config import Config
from seqrank.core.config.data import DataConfig, Source
from seqrank.core.config.section import Section
from seqrank.core.errors import InputError
from seqrank.core.schema import TABLES
from seqrank.pipelines.dvc_stages import dvc_yaml

FILES = ("params.yaml", "dvc.yaml", "bentofile.yaml")
_TITLE = '## Settings for seqrank. "##" explains, "#" shows a default. Paths start from this folder.\n'
_SECTIONS = ("checks", "features", "requests", "train", "models", "gate", "store", "retention", "alerts")
# Shown for each source, whether set or not. The rest are in the manual.
_SOURCE_KEYS = ("columns", "fields", "time_unit", "time_format", "timezone")
_IGNORED = ("/workspace/", "/artifacts/")


def create(folder: Path, data: Mapping[str, Any], doubts: Mapping[str, str]) -> None:
    """Writes the project. `data` is the config's data section; `doubts` has open questions, by source."""
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} already exists. Choose another folder, or move it away.")
    folder.mkdir(parents=True, exist_ok=True)
    _set_up_dvc(folder)
    (folder / "dvc.yaml").write_text(dvc_yaml(), encoding="utf-8")
    (folder / "bentofile.yaml").write_bytes((files("seqrank.cli") / "bentofile.yaml").read_bytes())
    (folder / "params.yaml").write_text(render_params(data, doubts), encoding="utf-8")


def render_params(data: Mapping[str, Any], doubts: Mapping[str, str]) -> str:
    defaults = Config()
    lines = [
        *_setting(defaults, "workdir", 0, defaults.workdir),
        *_setting(defaults, "seed", 0, defaults.seed),
        *_setting(defaults, "objectives", 0, []),
    ]
    lines += ["", "data:", *_data(data, doubts)]
    for name in _SECTIONS:
        section = getattr(defaults, name)
        lines += ["", f"{name}:"]
        if name == "models":
            # dvc.yaml names these keys, so they must exist.
            lines += [
                line for model in defaults.train.models for line in _model(model, getattr(section, model))
            ]
            continue
        # `dvc exp run --set-param` changes only keys that are in the file.
        values = section.model_dump(mode="json") if name == "train" else {}
        lines += [
            line for key in type(section).model_fields for line in _setting(section, key, 1, values.get(key))
        ]
    return _TITLE + "\n".join(lines) + "\n"


def _data(data: Mapping[str, Any], doubts: Mapping[str, str]) -> Iterator[str]:
    for key in DataConfig.model_fields:
        if key not in TABLES:
            yield from _setting(DataConfig(), key, 1, data.get(key))
        elif key not in data:
            yield f"  # {key}: {{path: data/{key}.csv}}"
        else:
            yield f"  {key}:"
            yield from (f"    # TO SETTLE: {line}" for line in doubts.get(key, "").splitlines())
            for name in Source.model_fields:
                if name in data[key] or name in _SOURCE_KEYS:
                    yield from _setting(Source(), name, 2, data[key].get(name))


def _model(name: str, section: Section) -> list[str]:
    return [f"  {name}:", *_setting(section, "preset", 2, section.model_dump()["preset"])]


def _setting(defaults: Section, key: str, depth: int, value: Any) -> list[str]:
    """Returns a setting's lines: its description, then `value`, or else its default commented out."""
    indent, description = "  " * depth, type(defaults).model_fields[key].description or ""
    if value is None:
        default = defaults.model_dump(mode="json")[key] if key != "columns" else {}
        body = [f"# {_yaml({key: default}, flow=True)[1:-1]}"]
    else:
        body = _yaml({key: value}, flow=None if isinstance(value, list) else False).splitlines()
    notes = [f"## {line}" for line in description.split("\n\n")[0].splitlines()]
    return [indent + line for line in (*notes, *body)]


def one_line(value: Any) -> str:
    """Returns a setting's value as it can be written in YAML."""
    return _yaml({"key": value}, flow=True, width=math.inf).removeprefix("{key: ").removesuffix("}")


def _yaml(tree: Mapping[str, Any], flow: bool | None, width: float = 200) -> str:
    return yaml.safe_dump(
        tree, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=width
    ).strip()


def _set_up_dvc(folder: Path) -> None:
    """Writes what `dvc init` would, without needing DVC. Also runs `git init`, since experiments need git."""

    def git(*arguments: str) -> bool:
        return subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode == 0

    tracked = bool(shutil.which("git")) and (
        (git("rev-parse", "--git-dir") and not git("check-ignore", "-q", "dvc.yaml")) or git("init")
    )
    ignore = folder / ".gitignore"
    listed = ignore.read_bytes().splitlines() if ignore.exists() else []
    ignore.write_bytes(
        b"\n".join([*listed, *(each.encode() for each in _IGNORED if each.encode() not in listed), b""])
    )
    if not (home := folder / ".dvc").exists():
        home.mkdir()
        settings = ["analytics = false", "check_update = false", *([] if tracked else ["no_scm = true"])]
        (home / "config").write_text("[core]\n" + "".join(f"    {line}\n" for line in settings))
        (home / ".gitignore").write_text("/config.local\n/tmp\n/cache\n")
