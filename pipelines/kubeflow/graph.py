"""The job as a Kubeflow pipeline. pipeline.yaml is its compiled form for the default config."""

import json
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from seqrank.components import containers
from seqrank.components.kubeflow.configure import compiled_settings
from seqrank.core.config import Config
from seqrank.core.errors import InputError
from seqrank.pipelines.kubeflow.pods import Placement

# An input that differs in every run: a client's `enable_caching=True` overrides each task's own setting.
RUN = dsl.PIPELINE_JOB_ID_PLACEHOLDER


def build_pipeline(settings: Config, retry_evicted: bool = False) -> Any:
    """`settings` decides the models, the pods and the default images. All else is a parameter of the run."""
    cluster, pods, models = (
        settings.cluster,
        settings.cluster.pods,
        list(dict.fromkeys(settings.train.models)),
    )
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
            events: What users did: an s3:// file, folder or pattern.
            impressions: What users were shown.
            items: Item attributes.
            users: User profiles.
            image: The pipeline image.
            gpu_image: Its CUDA build, for training on GPUs.
            serving_image: The serving image. With one, a promotion applies the service's manifests.
        """
        placement = Placement(pods, image, retry_evicted)
        cached, uncached = placement.cached, placement.uncached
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
        text = uncached(configure).outputs["resolved"]
        manifest = uncached(containers.ingest(config=text, run=RUN)).outputs["snapshot"]
        validate = cached(containers.validate(config=text, manifest=manifest))
        features = cached(containers.features(config=text, manifest=manifest)).after(validate)
        dataset = features.outputs["dataset"]
        publish = uncached(containers.publish(config=text, manifest=manifest, dataset=dataset, run=RUN))

        def train(name: str) -> dsl.PipelineTask:
            trainer = gpu_image if pods.train.gpu else image
            if pods.train.distributed:  # this pod only waits
                job = containers.train_job_for(name)(config=text, image=trainer, dataset=dataset)
                return cached(job)
            return placement.training(containers.train_for(name)(config=text, dataset=dataset), trainer)

        tasks = {name: train(name) for name in models}
        trained = {f"model_{name}": task.outputs["model"] for name, task in tasks.items()}

        # After training, so that a champion that changed meanwhile is the one judged against.
        standing = containers.standing(config=text, manifest=manifest, run=RUN).after(
            *tasks.values(), publish
        )
        champion = uncached(standing).outputs["snapshot"]
        evaluate = containers.evaluate_for(models)(config=text, standing=champion, dataset=dataset, **trained)
        evaluation = cached(evaluate).outputs["evaluation"]
        gate = cached(containers.gate(config=text, evaluation=evaluation))

        inputs = {"config": text, "verdict": gate.outputs["verdict"], "run": RUN, **trained}
        evidence = {"checks": validate.outputs["checks"], "dataset": dataset, "evaluation": evaluation}

        def conclude(name: str, shown: dict[str, Any]) -> None:
            deploy = uncached(containers.deploy_for(models, name, reporting=bool(shown))(**inputs, **shown))
            # No task can wait for one that is inside a branch, so each branch has the report.
            uncached(containers.report_for(models)(**inputs, **evidence)).after(deploy)

        with dsl.If(gate.outputs["decision"] == "promote", "promoted"):
            conclude("deploy", evidence)
        with dsl.Else("rejected"):
            # Given a rejection, the deploy step records the verdict and leaves the service alone.
            conclude("record_verdict", {})

    return seqrank


def compile_pipeline(settings: Config, out: Path, retry_evicted: bool = False) -> None:
    if out.suffix not in (".yaml", ".yml"):
        raise InputError(f"{out}: the pipeline's file must end in .yaml.")
    compiler.Compiler().compile(build_pipeline(settings, retry_evicted), str(out))
