"""Real servers on loopback: S3-compatible storage and Redis."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

PATIENCE = 180


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    reason = f"{name} is not installed. `source .ci/servers` installs it."
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        bound = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in bound]


def eventually(probe, process=None):
    """Polls until the probe's result is true, and returns it. Errors are ignored until the timeout."""
    deadline, pause = time.monotonic() + PATIENCE, 0.01
    while True:
        try:
            if result := probe():
                return result
            fault = AssertionError(f"{probe} never held.")
        except Exception as error:
            fault = error
        if time.monotonic() > deadline or (process and process.poll() is not None):
            raise fault
        time.sleep(pause := min(2 * pause, 0.2))


@contextmanager
def started(command, folder: Path, **options):
    name, *arguments = command
    with (folder / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            [program(name), *map(str, arguments)], cwd=folder, stdout=log, stderr=log, **options
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def seaweedfs(folder: Path):
    """Starts S3 storage with the bucket `seqrank` and one valid key. Yields its environment variables."""
    import s3fs

    key, secret = "seqrank", secrets.token_hex(16)
    identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=100", "-volume.minFreeSpace=0"),
        *("-master.electionTimeout=1s", *(f"-{name}={port}" for name, port in ports.items())),
    ]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with _sockets_removed(ports.values()), started(command, folder) as process:
        eventually(lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close() or True, process)
        storage = s3fs.S3FileSystem(key=key, secret=secret, endpoint_url=url, skip_instance_cache=True)
        eventually(
            lambda: storage.makedirs("seqrank", True) or storage.pipe("seqrank/up", b"") or True, process
        )
        yield {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}


@contextmanager
def _sockets_removed(ports):
    """SeaweedFS leaves a Unix socket in /tmp for most of its ports."""
    try:
        yield
    finally:
        for port in ports:
            for file in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                file.unlink()


@contextmanager
def using_storage(variables: dict[str, str]):
    import s3fs

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") and "METADATA" not in name]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        # A client reads the environment once.
        s3fs.S3FileSystem.clear_instance_cache()
        yield
        s3fs.S3FileSystem.clear_instance_cache()


@contextmanager
def shipped_redis(folder: Path):
    """Starts Redis with the arguments of the shipped StatefulSet. Yields its environment variables."""
    import redis

    from seqrank.serving.kubernetes.manifests import shipped

    [port], password = free_ports(1), secrets.token_hex(16)
    [container] = shipped("redis")[-1]["spec"]["template"]["spec"]["containers"]
    command = [each.replace("$(REDISCLI_AUTH)", password) for each in container["args"]]
    with started([*command, "--bind", "127.0.0.1", "--port", port], folder) as process:
        eventually(redis.Redis("127.0.0.1", port, password=password).ping, process)
        yield {"SEQRANK_REDIS_URL": f"redis://127.0.0.1:{port}/0", "SEQRANK_REDIS_PASSWORD": password}
