"""A worker ends with its supervisor, however that ends. BentoML's would serve on after a `kill -9`."""

import os
import signal
import threading
import time

SUPERVISOR = "SEQRANK_SUPERVISOR_PID"
STOP_SECONDS = 30  # for the requests in flight


def declare_supervisor() -> None:
    """Before it starts workers. One that asked for its own parent might ask too late."""
    os.environ[SUPERVISOR] = str(os.getpid())


def supervisor() -> int:
    return int(os.environ.get(SUPERVISOR) or os.getppid())


def end_with_supervisor() -> None:
    def watch() -> None:
        while os.getppid() == supervisor():
            time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(STOP_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="supervision", daemon=True).start()
