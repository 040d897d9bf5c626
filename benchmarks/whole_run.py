"""A whole `seqrank run` on a task, against a peer training one DIN to its best epoch, both on all cores.

    python -m benchmarks.whole_run TASK [PEERS]

The peer gets the same training requests as ready-padded rows of ids and attributes, with 4 fresh negatives
a request in each epoch. Only its training steps count.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.ratios import Ratio, table
from benchmarks.tasks import prepared, sources, timed
from benchmarks.training import BATCH, SECTIONS
from benchmarks.workloads import padded_rows
from seqrank.core.resources import cores

EPOCHS, NEGATIVES = 6, 4


def measure(task: Path, environment: Path) -> list[Ratio]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "params.yaml").touch()
        files = (f"--{name}={file}" for name, file in sources(task).items())
        ours, _ = timed("run", "--config", folder / "params.yaml", "--workdir", folder / "run", *files)

        _, dataset = prepared(task, folder)
        windows, epochs = dataset.windows, [folder / f"epoch{number}.npz" for number in range(EPOCHS)]
        np.savez(folder / "validation.npz", **padded_rows(dataset, dataset.requests(windows.validation)))
        for seed, file in enumerate(epochs, 1):
            np.savez(file, **padded_rows(dataset, dataset.requests(windows.training, NEGATIVES, seed)))
        job = peers.sizes_of(dataset.contract, SECTIONS["din"]) | {"batch": BATCH, "threads": cores()}
        peer = max(
            peers.NAMES,
            key=lambda name: peers.ask(environment, name, "rate", rows=epochs[0], seconds=3, **job),
        )
        theirs = peers.ask(
            environment, peer, "to_best_epoch", epochs=epochs, validation=folder / "validation.npz", **job
        )
    what = f"`seqrank run` on {task.name}: three models, the gate and deployment"
    return [Ratio(what, ours, theirs, "s", f"{peer}, one DIN to its best epoch", 1, lower_is_better=True)]


if __name__ == "__main__":
    print(
        table(
            measure(
                Path(sys.argv[1]), peers.installed(Path(sys.argv[2]) if sys.argv[2:] else peers.ENVIRONMENT)
            )
        )
    )
