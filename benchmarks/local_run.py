"""Measures each optimisation of the `seqrank` command against the plain way, on the simulated shop.

    python -m benchmarks.local_run training|imports|spinning [KEY=VALUE ...]

training  `seqrank run`, against training the models one after another in the run's own process.
imports   `seqrank --version`, against importing every step first.
spinning  One model's training beside a busy process, against OpenMP's and OpenBLAS's own idle waits.

Each KEY=VALUE overrides the config, as `--set` does.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from benchmarks.ratios import Ratio, table

SHOP = ("data.simulate={}", "train.device=cpu")
SHIPPED = "from seqrank.cli.main import main; main()"
SEQUENTIAL = "from benchmarks.local_run import run_sequentially; run_sequentially()"
EAGER = f"from seqrank.components.steps import STEPS; [step.function() for step in STEPS]; {SHIPPED}"
LIBRARY_DEFAULTS = {"GOMP_SPINCOUNT": "300000", "OPENBLAS_THREAD_TIMEOUT": "0"}  # 0 selects its default


def run_sequentially() -> None:
    """The `seqrank` command, with the training processes replaced by a loop."""
    from seqrank.cli.main import main
    from seqrank.components.steps import BY_NAME
    from seqrank.core.config import Config
    from seqrank.pipelines import local

    @contextmanager
    def training(
        config: Config, dataset: Path, outs: Mapping[str, Path], finished: Callable[[Path], None]
    ) -> Iterator[None]:
        yield
        for model, out in outs.items():
            BY_NAME["train"].function()(config, model, dataset, out)
            finished(out)

    with mock.patch.object(local, "TrainingPool", lambda: nullcontext(mock.Mock(training=training))):
        main()


def seconds(program: str, *arguments: str, variables: Mapping[str, str] | None = None) -> float:
    start = time.perf_counter()
    command, environment = [sys.executable, "-c", program, *arguments], os.environ | dict(variables or {})
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def settings(workdir: Path, overrides: Sequence[str]) -> list[str]:
    return [
        f"--config={os.devnull}",
        *(f"--set={each}" for each in (f"workdir={workdir}", *SHOP, *overrides)),
    ]


def training(folder: Path, overrides: Sequence[str]) -> Ratio:
    ours = seconds(SHIPPED, "run", *settings(folder / "ours", overrides))
    plain = seconds(SEQUENTIAL, "run", *settings(folder / "plain", overrides))
    return Ratio("`seqrank run`", ours, plain, "s", "one model after another", 1.2, lower_is_better=True)


def imports(folder: Path, overrides: Sequence[str]) -> Ratio:
    ours, plain = (seconds(program, "--version") for program in (SHIPPED, EAGER))
    return Ratio("`seqrank --version`", ours, plain, "s", "importing every step", 1.2, lower_is_better=True)


def spinning(folder: Path, overrides: Sequence[str]) -> Ratio:
    config = settings(folder / "workspace", ["train.epochs=1", *overrides])
    seconds(SHIPPED, "step", "ingest", f"out={folder}/manifest", *config)
    seconds(SHIPPED, "step", "features", f"manifest={folder}/manifest", f"out={folder}/dataset", *config)
    train = ["step", "train", "model=din", f"dataset={folder}/dataset", *config]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            ours = seconds(SHIPPED, *train, f"out={folder}/ours")
            plain = seconds(SHIPPED, *train, f"out={folder}/plain", variables=LIBRARY_DEFAULTS)
        finally:
            busy.kill()
    return Ratio("training DIN on shared cores", ours, plain, "s", "default waits", 1.2, lower_is_better=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (training, imports, spinning)}
    if not sys.argv[1:] or sys.argv[1] not in parts:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BENTOML_HOME"] = f"{scratch}/bentoml"
        print(table([parts[sys.argv[1]](Path(scratch), sys.argv[2:])]))
