"""Training and scoring speed beside the peers, with the same rows, layer sizes, features and threads.

python -m benchmarks.training [PEERS]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from benchmarks import peers, plain
from benchmarks.peers.din import batches, load, rows_a_second
from benchmarks.ratios import Ratio, table
from benchmarks.workloads import Workload, padded_rows, simulated
from seqrank.core.config.models import TrainConfig
from seqrank.features.data.tables import Requests
from seqrank.features.offline.dataset import Dataset
from seqrank.models.registry import build_network, network_class
from seqrank.models.training.device import set_up_device, uses_bf16
from seqrank.models.training.train_bundle import train_bundle
from seqrank.models.training.train_step import TrainStep
from seqrank.models.training.trainer import Trainer
from seqrank.scoring.bundle import Bundle

BATCH, SECONDS, CANDIDATES, RUNS = 1020, 6, 200, 200
# The published layers, with the default optimiser for the tables. Both peers have sigmoids in the same form.
SHARED = {"preset": "paper", "width": 32, "table_optimizer": "adagrad", "regularization": 0}
SECTIONS: dict[str, dict[str, Any]] = {
    "din": SHARED | {"activation": "sigmoid", "attention": (80, 40), "head": (200, 80)},
    "dmr": SHARED,
    "rib": SHARED | {"word2vec": False, "next_item_negatives": 2000},
}
USUAL, LARGE, WORST = Workload(60_000, 5), Workload(1_000_000, 5), Workload(60_000, 1, full_histories=True)


def our_rate(name: str, dataset: Dataset, config: TrainConfig, rows: int = BATCH) -> float:
    """Returns seqrank's training rows a second, data loading included."""
    device, window = set_up_device(config), dataset.windows.training
    network = build_network(name, dataset.contract, SECTIONS[name]).to(device).train()
    loader = Trainer(name, network, dataset, config, 0).loader
    train_step = TrainStep(network, config.precision == "bf16", graphs=config.cuda_graphs)
    size = rows // int(dataset.requests(window[:1]).sizes[0])

    def steps() -> Iterator[int]:
        for epoch in count():
            for step in loader.training(window, np.random.default_rng(epoch), size, train_step.multiple):
                train_step.learn(step)
                yield step.targets.labels.numel()

    return rows_a_second(steps(), SECONDS, device.type, warm_up=30)


def plain_rate(name: str, dataset: Dataset, rows: Path) -> float:
    config = network_class(name).Config.model_validate(SECTIONS[name])
    model = {"dmr": plain.PlainDmr, "rib": plain.PlainRib}[name](dataset.contract, config)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def steps() -> Iterator[int]:
        for batch in batches(load(str(rows), "cpu"), BATCH, shuffled=True):
            model(batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield len(batch["label"])

    return rows_a_second(steps(), SECONDS, "cpu")


def fastest_peer(environment: Path, dataset: Dataset, measure: str, **job: Any) -> tuple[float, str]:
    job = peers.sizes_of(dataset.contract, SECTIONS["din"]) | {"batch": BATCH, "seconds": SECONDS} | job
    best: Callable[..., tuple[float, str]] = max if measure == "rate" else min
    return best((peers.ask(environment, name, measure, **job), name) for name in peers.NAMES)


def workload(shape: Workload, folder: Path) -> tuple[Dataset, Path]:
    dataset = simulated(shape, folder)
    np.savez(folder / "rows.npz", **padded_rows(dataset, dataset.requests(dataset.windows.training)))
    return dataset, folder / "rows.npz"


def compared(what: str, ours: Mapping[str, float], theirs: tuple[float, str], target: float) -> list[Ratio]:
    """Returns a ratio for each precision. Only seqrank's default on this machine has a target."""
    chosen = next(iter(ours))
    return [
        Ratio(
            f"{what}, {precision}",
            rate,
            theirs[0],
            "rows/s",
            theirs[1],
            target if precision == chosen else None,
        )
        for precision, rate in ours.items()
    ]


def our_rates(name: str, dataset: Dataset) -> dict[str, float]:
    precisions = ("bf16", "fp32") if uses_bf16(TrainConfig(), torch.device("cpu")) else ("fp32",)
    configs = (
        TrainConfig.model_validate({"device": "cpu", "threads": 1, "precision": each}) for each in precisions
    )
    return {config.precision: our_rate(name, dataset, config) for config in configs}


def scoring(environment: Path, dataset: Dataset, folder: Path) -> Ratio:
    """Times one request, from a model's inputs to its scores."""
    train_bundle("din", SECTIONS["din"], dataset, TrainConfig(device="cpu", epochs=1), 0, folder / "bundle")
    user, end = dataset.windows.gate.user[-1:], np.array([dataset.timeline.end])
    items = np.random.default_rng(0).choice(USUAL.items, CANDIDATES).astype(np.int32)
    request = Requests.unlabelled(user, end, np.array([CANDIDATES]), items, pa.table({}))
    np.savez(folder / "request.npz", **padded_rows(dataset, request))
    bundle, inputs, spent = Bundle(folder / "bundle"), next(dataset.replay().batches(request)).inputs, []
    assert len(inputs.actions) == dataset.contract.history
    for _ in range(RUNS):
        start = time.perf_counter()
        bundle.run(inputs)
        spent.append(time.perf_counter() - start)
    theirs, peer = fastest_peer(environment, dataset, "latency", rows=folder / "request.npz", runs=RUNS)
    what = f"scoring {CANDIDATES} candidates on a history of 50, fp32"
    return Ratio(what, statistics.median(spent) * 1000, theirs * 1000, "ms", peer, 6, lower_is_better=True)


def measure(environment: Path) -> list[Ratio]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        dataset, rows = workload(USUAL, folder / "usual")
        usual = our_rates("din", dataset)
        ratios = compared("DIN, 60k items", usual, fastest_peer(environment, dataset, "rate", rows=rows), 10)
        if "bf16" in usual:
            rate, peer = fastest_peer(environment, dataset, "rate", rows=rows, bf16=True)
            ratios.append(
                Ratio("DIN, 60k items, bf16", usual["bf16"], rate, "rows/s", f"{peer}, put under bf16")
            )
        for name, target in (("dmr", 8), ("rib", 4)):
            theirs = plain_rate(name, dataset, rows), "plain PyTorch"
            ratios += compared(f"{name.upper()}, 60k items", our_rates(name, dataset), theirs, target)

        dataset, rows = workload(LARGE, folder / "large")
        large, precision = our_rates("din", dataset), next(iter(usual))
        ratios += compared("DIN, 1M items", large, fastest_peer(environment, dataset, "rate", rows=rows), 25)
        what = f"DIN, 1M items, {precision}"
        ratios.append(Ratio(what, large[precision], usual[precision], "rows/s", "itself at 60k", 0.8))

        dataset, rows = workload(WORST, folder / "worst")
        theirs = fastest_peer(environment, dataset, "rate", rows=rows)
        ratios += compared("DIN, 1 candidate, full histories", our_rates("din", dataset), theirs, 3)
        return [*ratios, scoring(environment, dataset, folder)]


if __name__ == "__main__":
    print(table(measure(peers.installed(Path(sys.argv[1]) if sys.argv[1:] else peers.ENVIRONMENT))))
