"""A stand-in for a kubelet: it runs a namespace's pods as local processes, and reports their readiness."""

import base64
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx

from tests.cluster.servers import free_ports


@contextmanager
def as_process(image: str, arguments: list[str], environment: dict[str, str]):
    """Yields the command line and environment that run a container's arguments without a container."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SEQRANK", "AWS"))}
    yield (
        [sys.executable, "-m", "seqrank", *arguments],
        inherited | environment | {"AWS_EC2_METADATA_DISABLED": "true"},
    )


class Node:
    """A pod whose image is not among `images` never starts, like one whose image cannot be pulled."""

    def __init__(self, plane, namespace: str, images: set[str], launch=as_process):
        self.api, self.root = plane.client(), f"/api/v1/namespaces/{namespace}"
        self.logs, self.images, self.launch = plane.folder, images, launch
        self.urls: dict[str, str] = {}
        self.ready: set[str] = set()
        self._running: dict[str, ExitStack] = {}
        self._stop = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(1)
        self._loop = self._pool.submit(self._work)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        self._loop.result()

    def ready_urls(self) -> list[str]:
        return [url for name, url in list(self.urls.items()) if name in self.ready]

    def _work(self):
        try:
            while not self._stop.wait(0.5):
                pods = self.api.get(f"{self.root}/pods").json()["items"]
                pods = {pod["metadata"]["name"]: pod["spec"]["containers"][0] for pod in pods}
                for name in self._running.keys() - pods.keys():
                    del self.urls[name]
                    self._running.pop(name).close()
                for name, container in pods.items():
                    if container["image"] in self.images:
                        self._tend(name, container)
        finally:
            for running in self._running.values():
                running.close()

    def _tend(self, name: str, container: dict):
        if name not in self._running:
            self._running[name] = held = ExitStack()
            [port] = free_ports(1)
            # The last value of an option counts, so this keeps the pod on loopback.
            arguments = [*container["args"], "--host", "127.0.0.1", "--port", str(port)]
            command, environment = held.enter_context(
                self.launch(container["image"], arguments, self._environment(container))
            )
            with (self.logs / f"{name}.log").open("wb") as log:
                process = subprocess.Popen(
                    command, env=environment, stdout=log, stderr=log, start_new_session=True
                )
            held.callback(_terminate, process)
            self.urls[name] = f"http://127.0.0.1:{port}"
        if name not in self.ready and self._passes(name, container, "livenessProbe", "readinessProbe"):
            self.ready.add(name)
            status = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
            headers = {"Content-Type": "application/merge-patch+json"}
            self.api.patch(f"{self.root}/pods/{name}/status", json=status, headers=headers)

    def _passes(self, name: str, container: dict, *probes: str) -> bool:
        urls = (self.urls[name] + container[probe]["httpGet"]["path"] for probe in probes)
        with suppress(httpx.HTTPError):
            return all(self.api.get(url, auth=_anonymous).is_success for url in urls)
        return False

    def _environment(self, container: dict) -> dict[str, str]:
        environment = {}
        for source in container["envFrom"]:
            answer = self.api.get(f"{self.root}/secrets/{source['secretRef']['name']}")
            if answer.is_success or not source["secretRef"].get("optional"):
                held = answer.raise_for_status().json()["data"]
                environment |= {key: base64.b64decode(value).decode() for key, value in held.items()}
        return environment | {each["name"]: each["value"] for each in container["env"]}


def _anonymous(request: httpx.Request) -> httpx.Request:
    del request.headers["Authorization"]
    return request


def _terminate(process: subprocess.Popen):
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(45)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
