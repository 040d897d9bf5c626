"""Failing at once on bad input that this run has just failed on.

Argo retries a failed pod whatever its exit status. Where it is told to, so that evicted training resumes,
a step that took an hour to find a bad file would otherwise take two more.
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

# Long enough for Argo's retries. After it, KFP's "Retry" button tries for real.
REMEMBERED = timedelta(minutes=10)


@contextmanager
def remembering_bad_input(workspace: Workspace, task: str) -> Iterator[None]:
    """`task` tells the run's pods apart."""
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
