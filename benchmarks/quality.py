"""GAUC on real ranking tasks, through `seqrank run` and `seqrank score` as a user would call them.

    python -m benchmarks.quality TASKS OUT [--parts default paper ablations long] [--tasks beauty ...]

TASKS holds a folder for each task, laid out as docs/benchmarks.md says. Each finished run is kept in OUT,
so the command resumes, and prints the tables from whatever is there.
"""

import argparse
import json
import shutil
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from benchmarks.boosted_trees import BoostedTrees
from benchmarks.tasks import Case, held_out_gauc, sources, timed
from seqrank.components.score import prepare
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry

MODELS = ("din", "dmr", "rib")
PEER, SHIPPED = "LightGBM", ("default", "objectives")
NEWS, LARGE, ABLATED = ("ebnerd", "globo"), ("globo",), ("beauty", "ebnerd")
LONG = ("movielens", "taobao", "ebnerd")  # where many users have more events than attention reads
GROUPS = ("counters", "similarity", "affinity")
# The published models, trained as the peers were: first interactions, live features, 5 candidates a row.
AS_THE_PEERS = (
    "models.din.preset=paper",
    "models.dmr.preset=paper",
    "models.dmr.small_width=32",
    "requests.repeats=false",
    "requests.stale_share=0",
    "features.min_count=2",
    "train.negatives=4",
    "train.batch=128",
    "train.epochs=10",
)


@dataclass(frozen=True)
class Run:
    task: Path
    variant: str
    seed: int
    models: tuple[str, ...]
    settings: tuple[str, ...] = ()
    objectives: tuple[str, ...] = ()  # besides the click

    @property
    def name(self) -> str:
        return f"{self.task.name}-{self.variant.replace(' ', '-')}-{self.seed}"

    @property
    def cases(self) -> list[Case]:
        if self.objectives:
            return [Case(self.task, objective=name) for name in self.objectives]
        can_be_live = "impressions" in sources(self.task) and Case(self.task).later
        return [Case(self.task), *([Case(self.task, live_impressions=True)] if can_be_live else [])]


def up_to_the_cut(task: Path) -> tuple[str, ...]:
    """Returns settings that hold out only the last 1% of the events, since the peers held out none."""
    moments = pd.read_csv(task / "events.csv.gz", usecols=["timestamp"])["timestamp"]
    return (
        f"requests.gate_from={pd.Timestamp(moments.quantile(0.99), unit='ms').isoformat(timespec='seconds')}",
    )


def plan(tasks: list[Path], parts: list[str], seeds: int) -> Iterator[Run]:
    for seed in range(seeds) if "default" in parts else ():
        for task in (task for task in tasks if not (seed and task.name in LARGE)):
            yield Run(task, "default", seed, MODELS)
            if (outcomes := task / "outcomes.csv.gz").exists():
                names = tuple(pd.read_csv(outcomes, nrows=0).columns.drop(["request_id", "item_id"]))
                yield Run(task, "objectives", seed, MODELS, (f"objectives={['click', *names]}",), names)
    for task in tasks:
        if "paper" in parts and task.name not in NEWS:
            yield Run(task, "paper", 0, ("din", "dmr"), (*AS_THE_PEERS, *up_to_the_cut(task)))
        for length in (0, 1000) if "long" in parts and task.name in LONG else ():
            yield Run(task, f"long history {length}", 0, ("din",), (f"features.long_history={length}",))
        for group in GROUPS if "ablations" in parts and task.name in ABLATED else ():
            kept = [each for each in GROUPS if each != group]
            yield Run(task, f"no {group}", 0, ("din",), (f"models.din.signals={kept}",))


def measure(run: Run, out: Path, each_model: bool, trees: bool) -> None:
    if (result := out / f"{run.name}.json").exists():
        return
    workdir, task = out / run.name, run.task
    settings = (f"seed={run.seed}", f"train.models={list(run.models)}", "train.threads=1", *run.settings)
    options = [f"--{table}={file}" for table, file in sources(task).items()] + [
        f"--set={each}" for each in settings
    ]
    seconds = timed("run", "--config", out / "params.yaml", "--workdir", workdir, *options)
    verdict = Registry(Workspace(workdir)).read().versions[-1].verdict
    shipped = run.variant in SHIPPED
    peer, gaucs = BoostedTrees(workdir, run.seed) if shipped and trees else None, {}
    for case in run.cases:
        models = [verdict.challenger] if shipped and not each_model else run.models
        figures = gaucs[case.name] = {
            model: held_out_gauc(case, workdir, model, out / f"{run.name}.csv") for model in models
        }
        if shipped and verdict.promote:
            figures["champion"] = figures[verdict.challenger]
        if peer:
            job = prepare(Workspace(workdir).config(), case.requests, case.later, verdict.challenger)
            figures[PEER] = case.gauc(peer.scores(job, case.objective))
    row = {"variant": run.variant, "gauc": gaucs, "seconds": seconds}
    result.write_text(json.dumps(row | {"verdict": verdict.model_dump(mode="json")}))
    shutil.rmtree(workdir)
    print(run.name, gaucs, seconds, file=sys.stderr)


def tabulate(out: Path) -> None:
    rows: dict[tuple[str, str], list[dict[str, float]]] = {}
    for result in (json.loads(file.read_text()) for file in sorted(out.glob("*.json"))):
        for case, figures in result["gauc"].items():
            rows.setdefault((result["variant"], case), []).append(figures)
    columns = ("champion", *MODELS, PEER)
    print(f"| settings | task | seeds | {' | '.join(columns)} |\n{'|---' * (3 + len(columns))}|")
    for (variant, task), runs in sorted(rows.items()):
        cells = []
        for values in ([each[column] for each in runs if column in each] for column in columns):
            spread = f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else ""
            cells.append(f"{statistics.mean(values):.4f}{spread}" if values else "")
        print(f"| {variant} | {task} | {len(runs)} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="*", default=["default", "paper", "ablations", "long"])
    parser.add_argument("--tasks", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tree-seeds", type=int, default=1, help="how many of the seeds also train LightGBM")
    parser.add_argument(
        "--each-model", action="store_true", help="score the other models beside the champion"
    )
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    found = sorted(each.parent for each in arguments.folder.glob("*/requests.csv.gz"))
    tasks = [arguments.folder / name for name in arguments.tasks] if arguments.tasks else found
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "params.yaml").touch()  # the defaults, whatever folder this runs in
    with ThreadPoolExecutor(arguments.jobs) as pool:

        def measured(run: Run) -> None:
            measure(run, arguments.out, arguments.each_model, run.seed < arguments.tree_seeds)

        list(pool.map(measured, plan(tasks, arguments.parts, arguments.seeds)))
    tabulate(arguments.out)


if __name__ == "__main__":
    main()
