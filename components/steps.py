"""The list of the pipeline's steps, from which the local run, dvc.yaml and the Kubeflow graph are built.

"Adding a step" in docs/running.md has an example. After a change here, run `make pipelines`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

MODELS = "models"  # the train step's output, which is one folder for each of `train.models`


@dataclass(frozen=True)
class Step:
    name: str
    summary: str
    inputs: tuple[str, ...] = ()
    """Outputs of earlier steps. The function has a parameter of each name, after `config`."""
    output: str | None = None
    """The name of the folder that the function writes, which it gets as `out`."""
    sections: tuple[str, ...] = ()
    """The config sections that the output depends on."""
    cached: bool = True
    """False for a step that reads or changes anything that can change between runs, such as the registry."""
    releases: bool = False
    """True for a step that changes what is served. It waits for all earlier steps; experiments skip it."""
    after: tuple[str, ...] = ()
    """Earlier steps that must succeed first, although their output is not read."""
    package: str = "seqrank.components"

    def function(self) -> Callable[..., Any]:
        """Imports the step's function, which has the step's name and is in the module of that name."""
        return resolve_name(f"{self.package}.{self.name}:{self.name}")


# In the order in which they run.
STEPS = (
    Step(
        "ingest",
        "Stages new files and live events, and lists all the data that the run reads.",
        output="manifest",
        sections=("data",),
        cached=False,
    ),
    Step(
        "validate",
        "Fails if the data does not pass its checks.",
        inputs=("manifest",),
        output="checks",
        sections=("checks",),
    ),
    Step(
        "features",
        "Builds point-in-time features and the training, validation and gate windows.",
        inputs=("manifest",),
        output="dataset",
        sections=("objectives", "features", "requests"),
        after=("validate",),
    ),
    Step(
        "publish",
        "Commits the data, registers the features in Feast and fills the online store.",
        inputs=("manifest", "dataset"),
        output="published",
        cached=False,
        releases=True,
    ),
    Step(
        "train",
        "Trains one model and exports its bundle.",
        inputs=("dataset",),
        output=MODELS,
        sections=("seed", "train", "models"),
    ),
    Step(
        "standing",
        "Records which champion the run is judged against.",
        inputs=("manifest",),
        output="standing",
        cached=False,
    ),
    Step(
        "evaluate",
        "Scores the gate window with every trained model and with the champion.",
        inputs=("standing", "dataset", MODELS),
        output="evaluation",
    ),
    Step(
        "gate",
        "Decides whether to promote the challenger.",
        inputs=("evaluation",),
        output="verdict",
        sections=("gate",),
    ),
    Step(
        "deploy",
        "Records the verdict, and puts a promoted model into service.",
        inputs=("verdict", MODELS, "checks", "dataset", "evaluation"),
        cached=False,
        releases=True,
    ),
    Step(
        "report",
        "Writes the run's HTML report.",
        inputs=("checks", "dataset", MODELS, "evaluation", "verdict"),
        cached=False,
        after=("deploy",),
    ),
)

BY_NAME = {step.name: step for step in STEPS}
# On Kubeflow, this takes the train step's place when a model trains on several GPUs or nodes.
BY_NAME["train_job"] = replace(BY_NAME["train"], name="train_job", package="seqrank.components.kubeflow")


def earlier_than(step: Step) -> tuple[Step, ...]:
    return STEPS[: STEPS.index(step)]


def dependencies(step: Step) -> list[Step]:
    """Returns the steps that `step` directly waits for."""
    earlier = earlier_than(step)
    named = [each for each in earlier if each.output in step.inputs or each.name in step.after]
    return list(dict.fromkeys([*named, *(leaves(earlier) if step.releases else ())]))


def ancestors(step: Step) -> set[Step]:
    """Returns the steps that `step` waits for, directly or through others."""
    return {found for each in dependencies(step) for found in (each, *ancestors(each))}


def leaves(steps: Sequence[Step]) -> list[Step]:
    """Returns those of `steps` that none of the others waits for."""
    awaited = {each for step in steps for each in dependencies(step)}
    return [step for step in steps if step not in awaited]
