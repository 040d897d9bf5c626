"""Packaging the service as a Bento."""

import shutil
import tempfile
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from typing import Any

import bentoml
from packaging.requirements import Requirement

from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry
from seqrank.serving.environment import WORKDIR
from seqrank.serving.model_store import save_model

PACKAGES = ("core", "core.config", "feature_repo", "features", "ingest", "release", "scoring", "serving")


def build_bento(workspace: Workspace) -> str:
    """It holds the code and the champion, and reads features and later champions from the workspace."""
    config, registry = workspace.config(), Registry(workspace)
    if (champion := registry.read().champion) is None:
        raise InputError(f"{workspace} has no champion to package.")
    model = save_model(config, registry.fetch(champion.bundle), champion.name)
    # The host is for its container. Callers from outside are refused until the service has keys.
    variables = {WORKDIR: workspace.root.url, "BENTOML_HOST": "0.0.0.0"}
    envs: Any = [{"name": name, "value": value} for name, value in variables.items()]
    with tempfile.TemporaryDirectory(prefix="seqrank-") as context:
        for package in ("seqrank", *(f"seqrank.{name}" for name in PACKAGES)):
            (folder := Path(context, *package.split("."))).mkdir()
            for source in Path(str(files(package) / "__init__.py")).parent.glob("*.py"):
                shutil.copyfile(source, folder / source.name)
        bento = bentoml.bentos.build(
            "seqrank.serving.service:RankingService",
            labels={"champion": champion.name},
            envs=envs,
            python={"packages": _requirements(), "lock_packages": False},
            models=[model],
            build_ctx=context,
        )
    return str(bento.tag)


def _requirements() -> list[str]:
    """The base install's libraries, at the versions that the champion was proved with."""
    base = [each for each in map(Requirement, metadata.requires("seqrank") or ()) if not each.marker]
    return [
        f"{each.name}[{','.join(sorted(each.extras))}]=={metadata.version(each.name)}".replace("[]", "")
        for each in base
    ]
