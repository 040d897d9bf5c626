"""Makes a retried pod fail at once if the same task has just failed on bad input.

To resume evicted training, Argo must retry failed pods, and it then does so whatever their exit status.
Without this module, a step that took an hour to find a bad file would take an hour again on each retry.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from seqrank.components.kubeflow.pod_environment import RUN_ID
from seqrank.components.runner.remote_artifacts import FailureRecord, expire
from seqrank.core import clock
from seqrank.core.documents import digest
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace

# Long enough for Argo's retries. After it, KFP's "Retry" button runs the step again.
REMEMBERED = timedelta(minutes=10)


@contextmanager
def remembering_bad_input(workspace: Workspace, task: str) -> Iterator[None]:
    """Stores an InputError that the body raises, and raises it again on a retry of this run's `task`."""
    if not (run := os.environ.get(RUN_ID)):
        yield
        return
    folder, name = workspace.failures, f"{digest(run, task)}.json"
    if stored := folder.read(name):
        failure = FailureRecord.parse(stored, f"{folder}/{name}")
        if clock.now() < (until := failure.at + REMEMBERED // timedelta(milliseconds=1)):
            raise InputError(
                f"An earlier attempt failed on its input, so this run does not try again before "
                f"{clock.format_time(until)}. {failure.message}"
            )
    try:
        yield
    except InputError as error:
        with suppress(OSError, InputError):  # the storage itself may be what is wrong
            folder.write(
                name, FailureRecord(at=clock.now(), message=str(error), exit_code=error.exit_code).dump()
            )
            expire(folder, REMEMBERED)
        raise
