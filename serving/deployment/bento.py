"""Packages the service as a Bento."""

import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from importlib.resources import files
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry
from seqrank.serving.runtime.model_store import save_model
from seqrank.serving.settings import WORKDIR

# What the service imports. The rest of the package is for training.
PACKAGES = ("core", "feature_repo", "features", "ingest", "release", "scoring", "serving")
TAG = "__tag__:"
ENTRY = """import os

os.environ.setdefault({!r}, {!r})

from seqrank.serving.service import RankingService
"""


def build_bento(workspace: Workspace) -> str:
    """Builds a Bento with the code and the champion, and returns its tag.

    The Bento still reads features and later champions from the workspace.
    """
    config, registry = workspace.config(), Registry(workspace)
    if (champion := registry.read().champion) is None:
        raise InputError(f"{workspace} has no champion to package.")
    bentofile = {
        # BentoML first tries a tag as a module, so one named seqrank would serve the installed package.
        "name": "seqrank-service",
        "service": "service:RankingService",
        "labels": {"champion": champion.name},
        "models": [save_model(config, registry.fetch(champion.bundle), champion.name)],
        # Only its container gets this. Callers from outside are refused until the service has keys.
        "envs": [{"name": "BENTOML_HOST", "value": "0.0.0.0"}],
        "docker": {"python_version": "{}.{}".format(*sys.version_info)},
        "python": {"packages": _requirements(), "lock_packages": False},
    }
    with tempfile.TemporaryDirectory(prefix="seqrank-") as context:
        source, target = Path(str(files("seqrank"))), Path(context, "seqrank")
        for package in PACKAGES:
            shutil.copytree(source / package, target / package, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copyfile(source / "__init__.py", target / "__init__.py")
        Path(context, "service.py").write_text(ENTRY.format(WORKDIR, workspace.root.url), encoding="utf-8")
        Path(context, "bentofile.yaml").write_text(yaml.safe_dump(bentofile))
        command = [sys.executable, "-B", "-m", "bentoml", "build", "--output", "tag"]
        built = subprocess.run(command, cwd=context, capture_output=True, text=True, check=False)
    if built.returncode or TAG not in built.stdout:
        raise SeqrankError(f"`bentoml build` failed:\n{(built.stdout + built.stderr).strip()[-2000:]}")
    return built.stdout.partition(TAG)[2].split()[0]


def _requirements() -> list[str]:
    """Returns the base install's libraries, pinned to the versions installed here."""
    base = [each for each in map(Requirement, metadata.requires("seqrank") or ()) if not each.marker]
    if not base:
        raise SeqrankError("This copy of seqrank does not list its dependencies. Install it with pip.")
    pinned = (f"{each.name}[{','.join(sorted(each.extras))}]=={metadata.version(each.name)}" for each in base)
    return [each.replace("[]", "") for each in pinned]
