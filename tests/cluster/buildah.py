"""Building the two images and running containers of them, with no daemon and no registry."""

import os
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
DEBIAN = "localhost/seqrank-base"
PIP_SETTINGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")


class Buildah:
    """Keeps its images in `store`, so that a second build reuses the layers of the first."""

    def __init__(self, store: Path):
        driver = os.environ.get("STORAGE_DRIVER", "overlay")
        self.command = ["buildah", f"--storage-driver={driver}", f"--root={store}", f"--runroot={store}/run"]

    def __call__(self, *arguments) -> str:
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    def debian(self) -> str:
        """A base image made by debootstrap, with conda-forge's build of the project's Python."""
        if DEBIAN not in self("images", "--format={{.Name}}").split():
            with tempfile.TemporaryDirectory() as scratch, self.container("scratch") as container:
                packages = "--include=ca-certificates"
                subprocess.run(
                    ["debootstrap", "--variant=minbase", packages, "bookworm", scratch], check=True
                )
                python = f"python={(ROOT / '.python-version').read_text().strip()}"
                conda = [
                    "micromamba",
                    "create",
                    "--yes",
                    "--quiet",
                    "--override-channels",
                    "-c",
                    "conda-forge",
                ]
                prefix = [f"--prefix={scratch}/opt/python", "--relocate-prefix=/opt/python", "--always-copy"]
                subprocess.run([*conda, *prefix, python], check=True)
                Path(scratch).chmod(0o755)
                self("add", container, scratch, "/")
                self("config", "--env=PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
                self("commit", "--quiet", container, DEBIAN)
        return DEBIAN

    def build(self, dockerfile: str, tag: str, base: str, **arguments: str) -> str:
        """pip finds packages inside the build where it finds them on this machine."""
        settings = {name: os.environ[name] for name in PIP_SETTINGS if name in os.environ}
        settings |= {"BASE_IMAGE": base, "PIP_CERT": "/run/ca.crt", **arguments}
        options = [f"--build-arg={name}={value}" for name, value in settings.items()]
        bundle = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
        options.append(f"--volume={bundle}:/run/ca.crt:ro")
        if Path(links := settings.get("PIP_FIND_LINKS", "")).is_absolute():
            options.append(f"--volume={links}:{links}:ro")
        build = ["build", "--layers", "--isolation=chroot", f"--file={ROOT / dockerfile}", f"--tag={tag}"]
        subprocess.run([*self.command, *build, *options, ROOT], check=True)
        return tag

    @contextmanager
    def container(self, image: str):
        name = self("from", "--pull-never", image)
        try:
            yield name
        finally:
            self("rm", name)

    def run_line(self, container: str, command, environment: dict[str, str], volumes=()) -> list[str]:
        """The container shares this machine's network, and none of its files but `volumes`."""
        options = [f"--env={name}={value}" for name, value in environment.items()]
        options += [f"--volume={volume}" for volume in volumes]
        return [*self.command, "run", "--isolation=chroot", *options, container, "--", *command]
