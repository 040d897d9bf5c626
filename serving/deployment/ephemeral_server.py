"""Serves one bundle from a thread of this process, for a smoke test. It writes nothing to the workspace."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from seqrank.core.errors import SeqrankError
from seqrank.serving.deployment.launch import LOOPBACK, await_workers
from seqrank.serving.parent_watchdog import STOP_SECONDS
from seqrank.serving.service import create_service
from seqrank.serving.settings import ServiceSettings


@contextmanager
def ephemeral_service(workdir: str, bundle: Path, timeout: float) -> Iterator[str]:
    """Starts the service on a free loopback port, and yields its URL once it is ready."""
    app = create_service(ServiceSettings(workdir, smoke_test_bundle=bundle)).to_asgi()
    server = uvicorn.Server(uvicorn.Config(app, loop="asyncio", ws="none", log_config=None, access_log=False))
    with socket.create_server((LOOPBACK, 0)) as listening:
        url = f"http://{LOOPBACK}:{listening.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listening],), name="smoke-test", daemon=True)
        thread.start()
        try:
            if fault := await_workers(url, thread.is_alive, timeout):
                raise SeqrankError(f"The service did not start: {fault}")
            yield url
        finally:
            server.should_exit = True
            thread.join(STOP_SECONDS)
