"""Stops a worker when its supervisor process ends. BentoML's workers would outlive a `kill -9` of it."""

import os
import signal
import threading
import time

SUPERVISOR_VARIABLE = "SEQRANK_SUPERVISOR_PID"
STOP_SECONDS = 30  # for the requests in flight


def record_supervisor_pid() -> None:
    """Puts this process's id in the environment, for the workers that it is about to start.

    A worker cannot rely on `getppid()` alone, since the supervisor may be dead before the worker first asks.
    """
    os.environ[SUPERVISOR_VARIABLE] = str(os.getpid())


def supervisor_pid() -> int:
    return int(os.environ.get(SUPERVISOR_VARIABLE) or os.getppid())


def exit_with_supervisor() -> None:
    """Starts a thread that shuts this worker down once its supervisor is gone."""

    def watch() -> None:
        while os.getppid() == supervisor_pid():
            time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(STOP_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="parent-watchdog", daemon=True).start()
