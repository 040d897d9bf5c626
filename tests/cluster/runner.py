"""Executes a compiled pipeline with KFP's local orchestrator, and stands in for what a cluster adds to it.

That orchestrator refuses container components and ignores secrets, run-time images and retry policies,
so this replaces the part of it that starts a task. It is private API of KFP.
"""

import copy
import os
import sys
import threading
import uuid
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import yaml
from google.protobuf import json_format
from kfp import components, dsl, local
from kfp.local import logging_utils, status, subprocess_task_handler, task_dispatcher


@dataclass
class Task:
    image: str
    command: list[str]
    environment: dict[str, str]
    inputs: list[Path]  # the artifacts that KFP's launcher would download
    folder: Path  # for its outputs
    exit_code: int | None = None
    outputs: dict = field(default_factory=dict)

    @property
    def step(self) -> str:
        return self.command[4]

    def argument(self, name: str) -> str:
        return dict(zip(self.command[5::2], self.command[6::2], strict=True))[name]


@dataclass
class Run:
    tasks: list[Task]  # those that ran, and were not found in the cache
    succeeded: bool

    @property
    def steps(self) -> list[str]:
        return [task.step for task in self.tasks]

    def task(self, step: str) -> Task:
        return next(task for task in self.tasks if task.step == step)


def in_process(task: Task) -> int:
    """Runs the container's command through seqrank's own entry point, with no variables but the pod's."""
    from seqrank.cli import main
    from tests.cluster.servers import using_storage

    others = {name: value for name, value in os.environ.items() if not name.startswith("SEQRANK")}
    with (
        mock.patch.dict(os.environ, others, clear=True),
        using_storage(task.environment),
        mock.patch.object(sys, "argv", task.command),
        mock.patch.object(main.terminal, "install"),
    ):
        try:
            main.main()
        except SystemExit as ending:
            return ending.code
    return 0


def execute(package: Path, root: Path, secrets: dict, parameters: dict, start=in_process) -> Run:
    """Runs with the same `root` share a cache. `secrets` holds the namespace's Secrets by name."""
    spec, platform = yaml.safe_load_all(package.read_text())
    pods = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    dags = [each["dag"] for each in [spec["root"], *spec["components"].values()] if "dag" in each]
    retries, run_id = {}, uuid.uuid4().hex
    for task in (task for dag in dags for task in dag["tasks"].values()):
        # Without a policy, KFP's own Argo settings retry only pods that vanish, and none does here.
        if (policy := task.pop("retryPolicy", {})).get("policy") == "POLICY_ALWAYS":
            retries[task["componentRef"]["name"]] = policy["maxRetryCount"]
    tasks, one_at_a_time, dispatch = [], threading.Lock(), task_dispatcher.run_single_task_implementation

    def run_task(**given):
        arguments, label = given["arguments"], given["component_spec"].executor_label
        image = json_format.MessageToDict(given["executor_spec"])["container"]["image"]
        environment = {
            entry["envVar"]: secrets[source["secretName"]][entry["secretKey"]]
            for source in pods.get(label, {}).get("secretAsEnv", ())
            for entry in source["keyToEnv"]
            if entry["secretKey"] in secrets.get(source["secretName"], ())
        }
        for entry in pods.get(label, {}).get("fieldPathAsEnv", ()):
            if "pipeline/runid" in entry["fieldPath"]:
                environment[entry["name"]] = run_id
        folder = root / given["pipeline_resource_name"] / given["component_name"].removeprefix("comp-")
        inputs = [Path(each.uri) for each in arguments.values() if isinstance(each, dsl.Artifact)]
        task = Task(
            arguments[image.split("'")[1]] if "{{" in image else image, [], environment, inputs, folder
        )

        class Handler:
            def __init__(self, full_command, **_):
                task.command = full_command

            def run(self):
                folder.mkdir(parents=True)
                for _ in range(1 + retries.get(given["component_name"], 0)):
                    tasks.append(attempt := copy.copy(task))
                    task.exit_code = attempt.exit_code = start(task)
                    if not task.exit_code:
                        tasks[-1] = task
                        break
                _drop_empty_folders(folder)
                return status.Status.FAILURE if task.exit_code else status.Status.SUCCESS

        with one_at_a_time, mock.patch.object(subprocess_task_handler, "SubprocessTaskHandler", Handler):
            outputs, outcome = dispatch(**given)
        # A cluster registers every declared artifact, and not only those that the container describes.
        declared = given["component_spec"].output_definitions.artifacts
        task.outputs = {name: dsl.Artifact(name, str(folder / name)) for name in declared} | outputs
        return task.outputs, outcome

    local.init(local.SubprocessRunner(use_venv=False), str(root), enable_caching=True)
    with (
        mock.patch.object(task_dispatcher, "run_single_task_implementation", run_task),
        mock.patch.object(logging_utils, "indented_print", nullcontext),  # Numba needs the real `print`
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".*no effect in the current local runner")
        try:
            components.load_component_from_text(yaml.safe_dump(spec))(**parameters)
        except RuntimeError:
            if not any(task.exit_code for task in tasks):
                raise
            return Run(tasks, False)
        finally:
            local.config.LocalExecutionConfig.instance = None
    return Run(tasks, True)


def _drop_empty_folders(folder: Path):
    """An object store has none."""
    for each in sorted(folder.rglob("*"), reverse=True):
        if each.is_dir() and not any(each.iterdir()):
            each.rmdir()
