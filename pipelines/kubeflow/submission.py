"""Starts runs on a Kubeflow Pipelines server, now or on a schedule."""

import json
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import kfp
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from seqrank.components.kubeflow.configure import compiled_settings, config_text, resolve
from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.errors import InputError, SeqrankError
from seqrank.pipelines.kubeflow.graph import compile_pipeline

POLL_SECONDS = 10
MAX_FAILED_POLLS = 30  # in a row
FINAL_STATES = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")


@dataclass(frozen=True)
class KfpServer:
    endpoint: str
    namespace: str | None = None  # a Kubeflow profile's; a standalone server needs none
    experiment: str = "seqrank"
    service_account: str | None = None
    token: str | None = field(default=None, repr=False)

    def page(self, kind: str, identity: str) -> str:
        return f"{self.endpoint.rstrip('/')}/#/{kind}/details/{identity}"


def submit(server: KfpServer, config: Config, name: str | None = None) -> str:
    """Starts a run, and returns its id."""
    with _job(server, config) as (client, job):
        name = name or f"seqrank {datetime.now(UTC):%Y-%m-%d %H:%M:%S}"
        return str(_send_pipeline(config, partial(client.run_pipeline, job_name=name, **job)).run_id)


def schedule(server: KfpServer, config: Config, name: str, cron: str) -> str:
    """Creates a recurring run, and returns its id. An earlier one of the same name is replaced."""
    expression = _six_fields(cron)
    with _job(server, config) as (client, job):
        named = json.dumps(
            {"predicates": [{"key": "display_name", "operation": "EQUALS", "stringValue": name}]}
        )
        earlier = client.list_recurring_runs(experiment_id=job["experiment_id"], filter=named, page_size=100)
        # Create before deleting, so that a failure cannot leave no schedule.
        timing = {"cron_expression": expression, "max_concurrency": 1, "no_catchup": True}
        created = _send_pipeline(config, partial(client.create_recurring_run, job_name=name, **timing, **job))
        for each in earlier.recurring_runs or ():
            client.delete_recurring_run(each.recurring_run_id)
        return str(created.recurring_run_id)


def wait(server: KfpServer, run_id: str, timeout: float | None = None) -> None:
    """Returns once the run has succeeded. KFP's own wait does not return for a cancelled run."""
    started, failures = time.monotonic(), 0
    with _connected(server) as client:
        while True:
            try:
                run, failures = client.get_run(run_id), 0
            except (ApiException, HTTPError) as error:
                failures += 1
                if failures > MAX_FAILED_POLLS or 400 <= (getattr(error, "status", None) or 0) < 500:
                    raise
                progress.log.warning("KFP did not answer. Asking again.")
            else:
                if run.state in FINAL_STATES:
                    break
            if timeout is not None and time.monotonic() - started >= timeout:
                raise SeqrankError(
                    f"After {timeout:g} s the run is still going: {server.page('runs', run_id)}"
                )
            time.sleep(POLL_SECONDS)
    if run.state != "SUCCEEDED":
        raise SeqrankError(
            f"The run ended as {run.state}{_failed_tasks(run)}. Logs: {server.page('runs', run_id)}"
        )


def _failed_tasks(run: Any) -> str:
    tasks = run.run_details and run.run_details.task_details
    names = sorted(
        {task.display_name for task in tasks or () if task.state == "FAILED" and task.display_name}
    )
    return f" in {', '.join(names)}" if names else ""


@contextmanager
def _job(server: KfpServer, config: Config) -> Iterator[tuple[kfp.Client, dict[str, Any]]]:
    """Checks the config, then yields a client and the arguments that runs and schedules share."""
    text = config_text(config)
    resolve(text, compiled_settings(config))  # what the first pod would refuse is refused here
    with _connected(server) as client:
        if not client.get_user_namespace() and client.get_kfp_healthz().multi_user:
            raise InputError(f"KFP at {server.endpoint} is multi-user. Name your profile with --namespace.")
        experiment = client.create_experiment(server.experiment)
        job = {"experiment_id": experiment.experiment_id, "service_account": server.service_account}
        yield client, job | {"params": {"config": text}}


def _send_pipeline(config: Config, send: Callable[..., Any]) -> Any:
    """Compiles and sends the pipeline. If the backend refuses a retry policy, sends it again without."""
    with tempfile.TemporaryDirectory() as folder:
        compile_pipeline(config, package := Path(folder, "pipeline.yaml"), retry_evicted=True)
        try:
            return send(pipeline_package_path=str(package))
        except ApiException as error:
            if "unknown template format" not in str(error.body):
                raise
        progress.log.warning(
            "This KFP backend takes no retry policy, so Argo's settings decide whether an evicted step "
            "is retried. See docs/kubeflow.md."
        )
        compile_pipeline(config, package)
        return send(pipeline_package_path=str(package))


@contextmanager
def _connected(server: KfpServer) -> Iterator[kfp.Client]:
    if urlsplit(server.endpoint).scheme not in ("http", "https"):
        raise InputError(
            f'--endpoint is "{server.endpoint}". It must be a URL, such as http://localhost:8080.'
        )
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            client = kfp.Client(
                server.endpoint, namespace=server.namespace or "kubeflow", existing_token=server.token
            )
        yield client
    except ApiException as error:
        advice = " Put a token in KFP_TOKEN, and check --namespace." if error.status in (401, 403) else ""
        answer = f"{error.status} {error.body or error.reason}"[:500]
        raise SeqrankError(f"KFP at {server.endpoint} answered {answer}.{advice}") from error
    except (HTTPError, TimeoutError) as error:
        raise SeqrankError(f"KFP at {server.endpoint} is out of reach: {error}") from error


def _six_fields(cron: str) -> str:
    """Adds the seconds field that KFP expects first. It would read the usual "0 3 * * *" as hourly."""
    fields = cron.split()
    if len(fields) != 5 or not all(re.fullmatch(r"[\w*/,?-]+", each) for each in fields):
        raise InputError(
            f'--cron is "{cron}". Give minute, hour, day, month and weekday, such as "0 3 * * *".'
        )
    return " ".join(["0", *fields])
