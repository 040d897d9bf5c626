"""The steps as KFP container components, for seqrank's pipeline and for pipelines of your own.

Each runs the function that `seqrank run` and `dvc repro` call. `config` is params.yaml as text. `manifest`
and `standing` are the `snapshot` outputs of `ingest` and `standing`. A step that takes `run` reads or changes
the workspace and must never be cached: give it `dsl.PIPELINE_JOB_ID_PLACEHOLDER`, and switch caching off.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from kfp import dsl
from kfp.dsl import HTML, Artifact, ContainerSpec, Dataset, Input, Metrics, Model, Output

from seqrank.core.config.cluster import ClusterConfig

TextOutput: Any = dsl.OutputPath(str)


def _pod(step: str, **values: Any) -> ContainerSpec:
    """Each name and each value is an argument of its own, and no shell reads them."""
    arguments = [part for name, value in values.items() for part in (name, getattr(value, "path", value))]
    return ContainerSpec(ClusterConfig().image, ["seqrank", "kfp", "step", "--", step], arguments)


@dsl.container_component
def configure(
    config: str,
    resolved: TextOutput,
    workdir: str = "",
    events: str = "",
    impressions: str = "",
    items: str = "",
    users: str = "",
    serving_image: str = "",
    compiled: str = "{}",
    run: str = "",
) -> ContainerSpec:
    """Puts the parameters into the config, and checks it, the storage and Redis."""
    sources = {"events": events, "impressions": impressions, "items": items, "users": users}
    values = {"workdir": workdir, "serving_image": serving_image, "compiled": compiled, **sources}
    return _pod("configure", config=config, resolved=resolved, **values)


@dsl.container_component
def ingest(config: str, manifest: Output[Dataset], snapshot: TextOutput, run: str = "") -> ContainerSpec:
    """Stages new data, and lists all that the run reads."""
    return _pod("ingest", config=config, out=manifest, snapshot=snapshot)


@dsl.container_component
def validate(config: str, manifest: str, checks: Output[Artifact]) -> ContainerSpec:
    """Fails if the data does not pass its expectations."""
    return _pod("validate", config=config, manifest=manifest, out=checks)


@dsl.container_component
def features(config: str, manifest: str, dataset: Output[Dataset]) -> ContainerSpec:
    """Builds point-in-time features and the training, validation and gate windows."""
    return _pod("features", config=config, manifest=manifest, out=dataset)


@dsl.container_component
def publish(
    config: str, manifest: str, dataset: Input[Dataset], publication: Output[Artifact], run: str = ""
) -> ContainerSpec:
    """Commits the data, registers the features in Feast and fills the online store."""
    return _pod("publish", config=config, manifest=manifest, dataset=dataset, out=publication)


@dsl.container_component
def standing(
    config: str, manifest: str, champion: Output[Artifact], snapshot: TextOutput, run: str = ""
) -> ContainerSpec:
    """Names the champion that the run is judged against."""
    return _pod("standing", config=config, manifest=manifest, out=champion, snapshot=snapshot)


@dsl.container_component
def gate(
    config: str,
    evaluation: Input[Dataset],
    verdict: Output[Artifact],
    metrics: Output[Metrics],
    decision: TextOutput,
) -> ContainerSpec:
    """Decides "promote" or "reject"."""
    shown = {"metrics": metrics, "executor": dsl.PIPELINE_TASK_EXECUTOR_INPUT_PLACEHOLDER}
    return _pod("gate", config=config, evaluation=evaluation, out=verdict, decision=decision, **shown)


def train_for(name: str) -> Any:
    """The train component of one model."""

    def train(config: str, dataset: Input[Dataset], model: Output[Model]) -> ContainerSpec:
        """Trains the model, and exports its bundle."""
        return _pod("train", config=config, model=name, dataset=dataset, out=model)

    train.__name__ = f"train_{name}"
    return dsl.container_component(train)


def train_job_for(name: str) -> Any:
    """The same, by way of a Kubeflow Trainer job whose pods run `image`."""

    def train(config: str, image: str, dataset: Input[Dataset], model: Output[Model]) -> ContainerSpec:
        """Starts a TrainJob for the model, and waits for its bundle."""
        return _pod("train_job", config=config, model=name, dataset=dataset, out=model, image=image)

    train.__name__ = f"train_{name}"
    return dsl.container_component(train)


def evaluate_for(models: Sequence[str]) -> Any:
    """The evaluate component, with an input `model_<name>` for each of these models."""

    def evaluate(
        config: str, standing: str, dataset: Input[Dataset], evaluation: Output[Dataset], **trained: Any
    ) -> ContainerSpec:
        """Scores the gate window with every candidate and the champion."""
        return _pod("evaluate", config=config, standing=standing, dataset=dataset, out=evaluation, **trained)

    return _taking(models, evaluate)


def deploy_for(models: Sequence[str], name: str = "deploy", reporting: bool = False) -> Any:
    """The deploy component, with an input `model_<name>` for each of these models.

    With `reporting` it also takes the report's inputs, and leaves the report if the deployment fails.
    """

    def deploy(config: str, verdict: Input[Artifact], run: str = "", **trained: Any) -> ContainerSpec:
        """Records the verdict and, if the gate promoted, puts the winner into service."""
        return _pod("deploy", config=config, verdict=verdict, **trained)

    def deploy_or_report(
        config: str,
        verdict: Input[Artifact],
        checks: Input[Artifact],
        dataset: Input[Dataset],
        evaluation: Input[Dataset],
        run: str = "",
        **trained: Any,
    ) -> ContainerSpec:
        """Puts the winner into service. If that fails, it leaves the run's report in the workspace."""
        return deploy(config, verdict, checks=checks, dataset=dataset, evaluation=evaluation, **trained)

    chosen = deploy_or_report if reporting else deploy
    chosen.__name__ = name
    return _taking(models, chosen)


def report_for(models: Sequence[str]) -> Any:
    """The report component, with an input `model_<name>` for each of these models. It goes after `deploy`."""

    def report(
        config: str,
        checks: Input[Artifact],
        dataset: Input[Dataset],
        evaluation: Input[Dataset],
        verdict: Input[Artifact],
        page: Output[HTML],
        run: str = "",
        **trained: Any,
    ) -> ContainerSpec:
        """Draws the run's report."""
        read = {"checks": checks, "dataset": dataset, "evaluation": evaluation, "verdict": verdict}
        return _pod("report", config=config, page=page, **read, **trained)

    return _taking(models, report)


def _taking(models: Sequence[str], function: Callable[..., Any]) -> Any:
    """KFP passes a list of artifacts only out of a loop, so each model is an input of its own."""
    *fixed, _ = inspect.signature(function).parameters.values()
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    trained = [inspect.Parameter(f"model_{name}", kind, annotation=Input[Model]) for name in models]
    names = [parameter.name for parameter in [*trained, *fixed]]

    def component(*values: Any) -> ContainerSpec:
        return function(**dict(zip(names, values, strict=True)))

    component.__name__, component.__doc__ = function.__name__, function.__doc__
    component.__signature__ = inspect.Signature([*trained, *fixed])  # type: ignore[attr-defined]
    return dsl.container_component(component)
