"""Builds the wheel and installs it outside the checkout. Its dependencies come from this environment."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import venv
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tests.cli.manual import ROOT

SOURCES = ("src", "components", "feature_repo", "models", "pipelines", "serving")


class Installation:
    def __init__(self, folder):
        self.home, source = folder / ".venv", folder / "source"
        for name in SOURCES:
            shutil.copytree(
                ROOT / name,
                source / name,
                symlinks=True,
                ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"),
            )
        for name in ("pyproject.toml", "README.md", "LICENSE", "bentofile.yaml"):
            shutil.copy(ROOT / name, source)
        venv.create(self.home, symlinks=True)
        python = self.home / "bin/python"
        [self.packages] = self.home.glob("lib/*/site-packages")
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        # Git's identity is set for DVC's experiments, which commit.
        identity = {
            f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
        }
        self.environment = {
            name: value for name, value in os.environ.items() if name != "PYTHONPATH"
        } | identity
        self.environment["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
        self.environment["DVC_SITE_CACHE_DIR"] = str(folder / "dvc")

        pip = "python -m pip --quiet --disable-pip-version-check"
        self.shell(f"{pip} wheel --no-index --no-deps --no-build-isolation ./source", folder)
        self.shell(f"{pip} install --no-index --no-deps --no-compile --ignore-installed *.whl", folder)
        shutil.rmtree(source)
        for name in ("bentoml", "dvc", "feast"):
            script = Path(sys.executable).with_name(name).read_text().partition("\n")[2]
            (program := python.with_name(name)).write_text(f"#!{python}\n{script}")
            program.chmod(0o755)
        self._share_compiled_kernels()

    def _share_compiled_kernels(self):
        """Reuses the checkout's Numba cache, which is slow to rebuild. It goes by a file's time and size."""
        for marker in (self.packages / "seqrank").rglob("__init__.py"):
            name = ".".join(marker.parent.relative_to(self.packages).parts)
            own = Path(find_spec(name).origin).parent
            (own / "__pycache__").mkdir(exist_ok=True)
            (marker.parent / "__pycache__").symlink_to(own / "__pycache__")
            for file in marker.parent.glob("*.py"):
                shutil.copystat(own / file.name, file)

    def shell(self, script, folder):
        """Runs a bash script and returns its output. Stops whatever it left running in the background."""
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                ["bash", "-ec", script],
                cwd=folder,
                env=self.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                process.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
            output.seek(0)
            printed = output.read()
        assert process.returncode == 0, printed
        return printed
