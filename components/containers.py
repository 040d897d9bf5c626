"""The steps as KFP container components, for seqrank's pipeline and for pipelines of your own.

Each runs the function that `seqrank run` and `dvc repro` call. `config` is params.yaml as text. `manifest`
and `standing` are the `snapshot` outputs of `ingest` and `standing`. A step that takes `run` reads or changes
the workspace and must never be cached: give it `dsl.PIPELINE_JOB_ID_PLACEHOLDER`, and switch caching off.
"""

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature, signature
from typing import Any

from kfp import dsl
from kfp.dsl import HTML, Artifact, ContainerSpec, Dataset, Input, Metrics, Model, Output

from seqrank.components.kubeflow.cache_keys import SNAPSHOTS
from seqrank.components.steps import BY_NAME, MODELS, Step
from seqrank.core.config.cluster import ClusterConfig

TextOutput: Any = dsl.OutputPath(str)
NAMED = Parameter.POSITIONAL_OR_KEYWORD


def _container(step: str, **values: Any) -> ContainerSpec:
    """Returns the command that runs a step. Each name and value is an argument of its own, with no shell."""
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
    return _container("configure", config=config, resolved=resolved, **values)


def component_for(step: Step, models: Sequence[str] = ()) -> Any:
    """Builds the component of a step from its entry in steps.py.

    If the step reads the trained models, the component has an input `model_<name>` for each of `models`.
    """
    assert step.output, f"The {step.name} step has no output."
    annotations: dict[str, Any] = {"config": str}
    for name in step.inputs:
        if name != MODELS:
            annotations[name] = str if name in SNAPSHOTS else Input[_artifact_type(name)]
    annotations[output := output_name(step)] = Output[_artifact_type(step.output)]
    if step.output in SNAPSHOTS:
        annotations["snapshot"] = TextOutput
    parameters = [Parameter(name, NAMED, annotation=each) for name, each in annotations.items()]
    parameters += _model_inputs(models if MODELS in step.inputs else ())
    if not step.cached:
        parameters.append(Parameter("run", NAMED, annotation=str, default=""))

    def command(**values: Any) -> ContainerSpec:
        values.pop("run", None)
        return _container(
            step.name, **{"out" if key == output else key: each for key, each in values.items()}
        )

    return _component(step.name, step.summary, parameters, command)


def output_name(step: Step) -> str:
    """Returns what KFP calls the step's output artifact."""
    return {"publish": "publication", "standing": "champion"}.get(step.name, str(step.output))


def _artifact_type(name: str) -> Any:
    return Dataset if name in ("manifest", "dataset", "evaluation") else Artifact


def _model_inputs(models: Sequence[str]) -> list[Parameter]:
    """KFP passes a list of artifacts only out of a loop, so each model is an input of its own."""
    return [Parameter(f"model_{name}", NAMED, annotation=Input[Model]) for name in models]


def _component(
    name: str, summary: str | None, parameters: Sequence[Parameter], command: Callable[..., ContainerSpec]
) -> Any:
    """Makes a component with these parameters. KFP reads them from a function's signature."""

    def component(*values: Any) -> ContainerSpec:
        return command(**{each.name: value for each, value in zip(parameters, values, strict=True)})

    component.__name__, component.__doc__ = name, summary
    component.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return dsl.container_component(component)


ingest = component_for(BY_NAME["ingest"])
validate = component_for(BY_NAME["validate"])
features = component_for(BY_NAME["features"])
publish = component_for(BY_NAME["publish"])
standing = component_for(BY_NAME["standing"])


# The rest are written out, since they have inputs or outputs that only KFP needs.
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
    return _container("gate", config=config, evaluation=evaluation, out=verdict, decision=decision, **shown)


def train_for(name: str) -> Any:
    """Returns the train component of one model."""

    def train(config: str, dataset: Input[Dataset], model: Output[Model]) -> ContainerSpec:
        """Trains the model, and exports its bundle."""
        return _container("train", config=config, model=name, dataset=dataset, out=model)

    train.__name__ = f"train_{name}"
    return dsl.container_component(train)


def train_job_for(name: str) -> Any:
    """Returns a train component that starts a Kubeflow Trainer job, whose pods run `image`."""

    def train(config: str, image: str, dataset: Input[Dataset], model: Output[Model]) -> ContainerSpec:
        """Starts a TrainJob for the model, and waits for its bundle."""
        return _container("train_job", config=config, model=name, dataset=dataset, out=model, image=image)

    train.__name__ = f"train_{name}"
    return dsl.container_component(train)


def evaluate_for(models: Sequence[str]) -> Any:
    """Returns the evaluate component, with an input `model_<name>` for each of these models."""
    return component_for(BY_NAME["evaluate"], models)


def deploy_for(models: Sequence[str], name: str = "deploy", reporting: bool = False) -> Any:
    """Returns the deploy component, with an input `model_<name>` for each of these models.

    With `reporting` it also takes the report's inputs, and leaves the report if the deployment fails.
    """

    def deploy(config: str, verdict: Input[Artifact], run: str = "", **trained: Any) -> ContainerSpec:
        """Records the verdict and, if the gate promoted, puts the winner into service."""
        return _container("deploy", config=config, verdict=verdict, **trained)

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
    return _with_models(models, chosen)


def report_for(models: Sequence[str]) -> Any:
    """Returns the report component, with an input `model_<name>` for each model. Run it after `deploy`."""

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
        """Writes the run's HTML report."""
        read = {"checks": checks, "dataset": dataset, "evaluation": evaluation, "verdict": verdict}
        return _container("report", config=config, page=page, **read, **trained)

    return _with_models(models, report)


def _with_models(models: Sequence[str], function: Callable[..., ContainerSpec]) -> Any:
    """Makes a component of `function`, with an input for each model in place of its `**trained`."""
    *fixed, _ = signature(function).parameters.values()
    return _component(function.__name__, function.__doc__, [*_model_inputs(models), *fixed], function)
