"""A lease that stops a TrainJob's ranks once no step is waiting for them.

A cancelled step may be killed before it can delete its job, and its pod can stay for a day after that.
So the step renews a lease in storage, and ranks that find it lapsed exit and free their GPUs.
"""

import os
import threading
import time
from contextlib import suppress

from seqrank.core import clock
from seqrank.core.progress import log
from seqrank.core.storage.folder import Folder

VARIABLE = "SEQRANK_JOB"  # the URL of the job's folder, in a rank's environment
LEASE = "lease"
LEASE_SECONDS = 300.0


def renew(job: Folder) -> None:
    job.write(LEASE, b"%d" % (clock.now() + LEASE_SECONDS * clock.SECOND))


def exit_when_lapsed() -> None:
    """Starts a thread that ends this process when the lease expires. Does nothing outside a TrainJob."""
    if url := os.environ.get(VARIABLE):
        threading.Thread(target=_watch, args=(Folder(url),), name="lease", daemon=True).start()


def _watch(job: Folder) -> None:
    while True:
        with suppress(OSError):  # a storage outage does not mean that the step has ended
            if (left := (int(job.read(LEASE) or 0) - clock.now()) / clock.SECOND) <= 0:
                log.error("No step is waiting for this job any more, so it ends.")
                os._exit(1)
            time.sleep(min(left, LEASE_SECONDS))
        time.sleep(1)
