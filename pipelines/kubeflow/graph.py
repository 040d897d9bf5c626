"""Builds the steps into a Kubeflow pipeline. pipeline.yaml is its compiled form for the default config."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from seqrank.components import containers
from seqrank.components.kubeflow.cache_keys import SNAPSHOTS
from seqrank.components.kubeflow.configure import compiled_settings
from seqrank.components.steps import BY_NAME, MODELS, STEPS, Step, dependencies, earlier_than, leaves
from seqrank.core.config import Config
from seqrank.core.errors import InputError
from seqrank.pipelines.kubeflow.pods import Placement

# Uncached tasks take the run's id, since a client's `enable_caching=True` overrides a task's own setting.
RUN = dsl.PIPELINE_JOB_ID_PLACEHOLDER


@dataclass
class TaskGraph:
    """Adds each step's tasks to the pipeline that is being built, and connects them to earlier tasks."""

    placement: Placement
    config: Any  # the output of the configure task
    models: list[str]
    gpu_image: Any
    tasks: dict[Step, list[dsl.PipelineTask]] = field(default_factory=dict)
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict)  # each as arguments of a later task

    def add(self, step: Step, rejected: bool = False) -> None:
        """`rejected` is true in the branch that runs when the gate has turned the challenger down."""
        # Given a rejection, the deploy step only records the verdict, and so needs nothing for a report.
        only_records = step.name == "deploy" and rejected
        inputs = {"config": self.config} | ({} if step.cached else {"run": RUN})
        for name in ("verdict", MODELS) if only_records else step.inputs:
            inputs |= self.outputs[name]
        if step.name == "train":
            tasks = [self._train(model, inputs) for model in self.models]
        elif step.name == "ingest":
            tasks = [self.placement.ingesting(self._component(step, rejected)(**inputs))]
        else:
            place = self.placement.cached if step.cached else self.placement.uncached
            tasks = [place(self._component(step, rejected)(**inputs))]
        # An uncached step reads or changes the workspace, so it must not overtake any earlier step.
        for earlier in dict.fromkeys(
            dependencies(step) + ([] if step.cached else leaves(earlier_than(step)))
        ):
            if earlier.output not in step.inputs:
                for task in tasks:
                    task.after(*self.tasks[earlier])
        self.tasks[step] = tasks
        if step.output == MODELS:
            trained = zip(self.models, tasks, strict=True)
            self.outputs[MODELS] = {f"model_{model}": task.outputs["model"] for model, task in trained}
        elif step.output:
            name = "snapshot" if step.output in SNAPSHOTS else containers.output_name(step)
            self.outputs[step.output] = {step.output: tasks[0].outputs[name]}

    def _component(self, step: Step, rejected: bool) -> Any:
        match step.name:
            case "gate":
                return containers.gate
            case "deploy" if rejected:
                return containers.deploy_for(self.models, "record_verdict")
            case "deploy":
                return containers.deploy_for(self.models, reporting=True)
            case "report":
                return containers.report_for(self.models)
        return containers.component_for(step, self.models)

    def _train(self, model: str, inputs: dict[str, Any]) -> dsl.PipelineTask:
        pod = self.placement.pods.train
        image = self.gpu_image if pod.gpu else self.placement.image
        if pod.distributed:  # this pod only waits for the TrainJob, so it gets no GPU
            return self.placement.cached(containers.train_job_for(model)(image=image, **inputs))
        return self.placement.training(containers.train_for(model)(**inputs), image)


def build_pipeline(settings: Config, retry_evicted: bool = False) -> Any:
    """Returns the pipeline. `settings` fixes its models, pods and default images; the rest are parameters."""
    cluster = settings.cluster
    compiled = json.dumps(compiled_settings(settings))

    @dsl.pipeline(name="seqrank")
    def seqrank(
        config: str = "",
        workdir: str = "",
        events: str = "",
        impressions: str = "",
        items: str = "",
        users: str = "",
        image: str = cluster.image,
        gpu_image: str = cluster.gpu_image,
        serving_image: str = "",
    ) -> None:
        """Trains ranking models on a behaviour log, and serves the best if it beats the champion.

        Args:
            config: The text of params.yaml. The parameters below override it where they are not empty.
            workdir: The workspace, as an s3:// URL.
            events: What users did: an s3://, gs:// or az:// file, folder or pattern, or a database's URL.
            impressions: What users were shown.
            items: Item attributes.
            users: User profiles.
            image: The pipeline image.
            gpu_image: Its CUDA build, for training on GPUs.
            serving_image: The serving image. With one, a promotion applies the service's manifests.
        """
        placement = Placement(cluster.pods, image, retry_evicted)
        configure = containers.configure(
            config=config,
            workdir=workdir,
            events=events,
            impressions=impressions,
            items=items,
            users=users,
            serving_image=serving_image,
            compiled=compiled,
            run=RUN,
        )
        resolved = placement.uncached(configure).outputs["resolved"]
        graph = TaskGraph(placement, resolved, list(dict.fromkeys(settings.train.models)), gpu_image)
        before_deploy = earlier_than(BY_NAME["deploy"])
        for step in before_deploy:
            graph.add(step)

        # No task can wait for one that is inside a branch, so each branch has all the remaining steps.
        [gate], remaining = graph.tasks[BY_NAME["gate"]], STEPS[len(before_deploy) :]
        with dsl.If(gate.outputs["decision"] == "promote", "promoted"):
            for step in remaining:
                graph.add(step)
        with dsl.Else("rejected"):
            for step in remaining:
                graph.add(step, rejected=True)

    return seqrank


def compile_pipeline(settings: Config, out: Path, retry_evicted: bool = False) -> None:
    if out.suffix not in (".yaml", ".yml"):
        raise InputError(f"{out}: the pipeline's file must end in .yaml.")
    # Each of a task's setters calls `inspect.stack`, which takes seconds in all under a deep stack with many
    # modules loaded, as in a notebook. A new thread's stack is short.
    with ThreadPoolExecutor(1) as thread:
        pipeline = thread.submit(build_pipeline, settings, retry_evicted).result()
    compiler.Compiler().compile(pipeline, str(out))
