"""Checks training on a GPU against the CPU, and times it beside the peers. It needs no data.

    python -m benchmarks.gpu [--device cuda] [--peers ENVIRONMENT]

Exits with 1 if a check fails or the target is missed. `--device cpu` rehearses the command without a GPU.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from benchmarks import peers
from benchmarks.ratios import Ratio, table
from benchmarks.training import BATCH, fastest_peer, our_rate, workload
from benchmarks.workloads import Workload
from seqrank.core.config.models import TrainConfig
from seqrank.core.errors import InputError
from seqrank.features.offline.dataset import Dataset
from seqrank.models.registry import build_network
from seqrank.models.training.device import set_up_device
from seqrank.models.training.train_bundle import TrainContext, train_bundle
from seqrank.models.training.train_step import TrainStep
from seqrank.models.training.trainer import Trainer
from seqrank.release.gate import MAX_EXPORT_GAP

STEPS, TOLERANCE = 40, 0.01
# Without what each device would draw differently.
STEADY = {
    "din": {"id_dropout": 0},
    "dmr": {"id_dropout": 0, "auxiliary_weight": 0},
    "rib": {"id_dropout": 0, "dropout": 0, "next_item_weight": 0},
}


def losses(name: str, dataset: Dataset, device: str, bf16: bool = False, graphs: bool = False) -> np.ndarray:
    torch.manual_seed(0)
    network = build_network(name, dataset.contract, STEADY[name]).to(device).train()
    trainer, train_step = (
        Trainer(name, network, dataset, TrainConfig(), 0),
        TrainStep(network, bf16, graphs=graphs),
    )
    trainer.initialise()
    steps = trainer.loader.training(
        dataset.windows.training, np.random.default_rng(0), 128, train_step.multiple
    )
    return torch.stack([train_step.learn(step) for step in islice(steps, STEPS)]).cpu().numpy()


def checks(dataset: Dataset, device: str, folder: Path) -> Iterator[tuple[str, float, float]]:
    """What was compared, the gap, and the most that it may be."""
    for name in STEADY:
        expected = losses(name, dataset, "cpu")
        for what, bf16, graphs in (
            ("fp32", False, False),
            ("bf16", True, False),
            ("bf16, graphs", True, True),
        ):
            gap = np.abs(losses(name, dataset, device, bf16, graphs) / expected - 1).max()
            yield f"{name}, {what}: {STEPS} losses against the CPU's", gap, TOLERANCE * (1 + 2 * bf16)
        card = train_bundle(
            name, {}, dataset, TrainConfig(epochs=1), 0, folder / name, job=TrainContext(torch.device(device))
        )
        assert card
        yield f"{name}: served scores against trained ones", card.export_gap, MAX_EXPORT_GAP


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--peers", type=Path, default=peers.ENVIRONMENT)
    parser.add_argument("--requests", type=int, default=400_000)
    arguments = parser.parse_args()
    failed, ratios, device = False, [], arguments.device
    try:
        set_up_device(TrainConfig(device=device, threads=1))
    except InputError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory() as scratch:
        dataset, rows = workload(Workload(60_000, 5, requests=arguments.requests), Path(scratch))
        for what, gap, most in checks(dataset, device, Path(scratch)):
            failed |= not gap <= most
            print(f"{'ok' if gap <= most else 'FAILED':6} {what}: {gap:.1e}, at most {most:g}", flush=True)
        for batch in (BATCH, 20 * BATCH) if device == "cuda" else (BATCH,):
            job = {"rows": rows, "device": device, "batch": batch}
            theirs, peer = fastest_peer(peers.installed(arguments.peers), dataset, "rate", **job)
            for graphs in (False, True):
                config = TrainConfig(device=device, threads=1, precision="bf16", cuda_graphs=graphs)
                what, target = (
                    f"DIN, bf16, {batch:,} rows a step{', graphs' * graphs}",
                    20 if graphs else None,
                )
                ratios.append(
                    Ratio(what, our_rate("din", dataset, config, batch), theirs, "rows/s", peer, target)
                )
    print(torch.cuda.get_device_name() if device == "cuda" else "No GPU was used.", table(ratios), sep="\n")
    sys.exit(failed or any(each.missed for each in ratios))


if __name__ == "__main__":
    main()
