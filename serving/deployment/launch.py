"""Starts the service: in the foreground with `serve`, or as a temporary subprocess with `running`."""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from seqrank.core.errors import InputError, SeqrankError
from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.storage.folder import Folder
from seqrank.serving import settings as variables
from seqrank.serving.parent_watchdog import STOP_SECONDS
from seqrank.serving.settings import ServiceSettings

LOOPBACK = "127.0.0.1"


def serve(
    workdir: str, host: str = LOOPBACK, port: int = 3000, workers: int = 1, no_auth: bool = False
) -> None:
    """Serves until SIGTERM or Ctrl-C, then answers the requests in flight and returns."""
    os.environ |= {variables.WORKDIR: Folder(workdir).url, variables.WORKERS: str(workers)}
    if no_auth:
        os.environ[variables.NO_AUTH] = "1"
    host = LOOPBACK if host == "localhost" else host
    if closed := ServiceSettings.read().closed_to(_address(host)):
        raise InputError(closed)
    _claim(host, port)
    # Parallelism comes from the workers. Each library would otherwise start a thread per core of the host.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    with tempfile.TemporaryDirectory(prefix="seqrank-") as home:
        # BentoML empties its metrics folder at start, so services that shared one would wipe each other's.
        os.environ["BENTOML_HOME"] = home
        os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
        from seqrank.serving.service import RankingService

        RankingService.serve_http(host=host, port=port)


@contextmanager
def running(
    workdir: str,
    workers: int = 1,
    environment: Mapping[str, str] | None = None,
    ready: bool = True,
    timeout: float = 180,
    log_file: Path | None = None,
) -> Iterator[str]:
    """Starts the service on a free loopback port, and yields its URL once every worker is ready.

    With `ready=False` it waits only until they are alive. API keys are not inherited: pass them in
    `environment`.
    """
    port, own = _claim(LOOPBACK, 0), (variables.READ_KEY, variables.WRITE_KEY, variables.NO_AUTH)
    inherited = {name: value for name, value in os.environ.items() if name not in own}
    url, command = (
        f"http://{LOOPBACK}:{port}",
        [sys.executable, "-P", "-m", __name__, workdir, str(port), str(workers)],
    )
    with (
        tempfile.TemporaryDirectory(prefix="seqrank-") as scratch,
        (log_file := log_file or Path(scratch, "log")).open("wb") as output,
    ):
        process = subprocess.Popen(
            command,
            env=inherited | dict(environment or {}),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            key = (environment or {}).get(variables.READ_KEY)
            if fault := await_workers(url, lambda: process.poll() is None, timeout, workers, key, ready):
                tail = log_file.read_text(errors="replace").strip().splitlines()[-12:]
                raise SeqrankError("\n    ".join([f"The service did not start: {fault}", *tail]))
            yield url
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=STOP_SECONDS)  # closes its input, on which it drains and ends
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def call(url: str, body: object = None, key: str | None = None, timeout: float = 30) -> Any:
    """Sends a GET, or a POST if there is a body, and returns the JSON response.

    It ignores proxy settings. An error status raises HTTPError.
    """
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=timeout
    ) as answer:
        return json.load(answer)


def await_workers(
    url: str,
    alive: Callable[[], bool],
    timeout: float,
    workers: int = 1,
    key: str | None = None,
    ready: bool = True,
) -> str | None:
    """Waits until every worker answers /status. Returns the cause if they do not."""
    answered, status, deadline = set[int](), dict[str, Any](), time.monotonic() + timeout
    while len(answered) < workers:
        if not alive():
            return "it ended."
        if time.monotonic() > deadline:
            return " ".join(status.get("failures", {}).values()) or "it was not ready in time."
        time.sleep(0.05)
        with suppress(OSError):
            status = call(f"{url}/status", key=key, timeout=5)
            if status["version"] or not ready:
                answered.add(status["pid"])
            elif status["refused"]:
                return " ".join(status["refused"].values())
    return None


def _address(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        raise InputError(
            f'--host is "{host}". It must be an IP address, such as 127.0.0.1 or 0.0.0.0.'
        ) from None


def _claim(host: str, port: int) -> int:
    """Checks that the port can be bound, and returns it. For port 0, returns a free one."""
    try:
        with socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ) as bound:
            return int(bound.getsockname()[1])
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}.") from error


def _end_with_parent() -> None:
    """Stops this process when its stdin closes, which also happens if the parent is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    collect_less_often()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    serve(sys.argv[1], LOOPBACK, int(sys.argv[2]), int(sys.argv[3]))
