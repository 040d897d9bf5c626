"""What each hand-written fast path gains over its plain equivalent, on a figure that users see.

    python -m benchmarks.fast_paths TASK [--rounds N] [--only training features gate rank]

A path is worth keeping if it gains a fifth or more. Each figure is the best of N interleaved rounds.
`Ranker.rank` is timed without HTTP, so its gains are upper bounds for `/rank`.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import plain_paths as plain
from benchmarks.ratios import Ratio, table
from benchmarks.tasks import prepared
from seqrank.components.evaluate import evaluate
from seqrank.components.features import features
from seqrank.components.gate import gate
from seqrank.core.config import Config
from seqrank.features.counters import decayed, user_limits
from seqrank.features.data import arrays, tables
from seqrank.features.data.id_index import IdIndex
from seqrank.features.encoding import item_encoder
from seqrank.features.offline import negative_sampling, splits
from seqrank.features.offline.dataset import Dataset
from seqrank.features.online.item_snapshot import ItemState
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.features.similarity import covisitation, snapshot, svd
from seqrank.models.layers.blocks import FourWayJoin, PReLU
from seqrank.models.ops.jagged import JaggedOps
from seqrank.models.ops.jagged_cpu import NumbaJaggedOps
from seqrank.models.registry import build_network
from seqrank.models.training.device import set_up_device, uses_bf16
from seqrank.models.training.sparse_optimizer import SparseOptimizer
from seqrank.models.training.train_bundle import train_bundle
from seqrank.models.training.train_step import TrainStep
from seqrank.models.training.trainer import BATCH_RANGE, Trainer
from seqrank.release.evaluation import ChampionRef
from seqrank.scoring import gauc, ranker
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import BUNDLE

TARGET = 1.2
TRAINING_REQUESTS, CANDIDATES, RANK_REQUESTS = 4096, 200, 100

Swap = tuple[Any, str, Any]  # a module or a class, one of its attributes, and the replacement
Paths = Mapping[str, tuple[str, Sequence[Swap]]]  # by fast path: what replaces it, and the swaps that do so


def interpreted(module: Any, *kernels: str) -> list[Swap]:
    """Replaces Numba kernels that have no array form by the same loops in Python."""
    return [(module, name, getattr(module, name).py_func) for name in kernels]


def everywhere(function: Any, replacement: Any) -> list[Swap]:
    """Replaces a function or a class in every module that has imported it."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("seqrank.")]
    name = function.__name__
    return [(module, name, replacement) for module in modules if vars(module).get(name) is function]


@contextmanager
def swapped(swaps: Sequence[Swap]) -> Iterator[None]:
    with ExitStack() as stack:
        for swap in swaps:
            stack.enter_context(patch.object(*swap))
        yield


def compare(figure: str, unit: str, measure: Callable[[], float], paths: Paths, rounds: int) -> list[Ratio]:
    """Measures the code as it is, and with each path replaced in turn."""
    print(f"Measuring {figure}...", file=sys.stderr)
    variants: list[Sequence[Swap]] = [(), *(swaps for _, swaps in paths.values())]
    results = np.empty((rounds, len(variants)))
    for round_, variant in np.ndindex(results.shape):
        with swapped(variants[variant]):
            results[round_, variant] = measure()
    is_time = unit != "rows/s"
    ours, *others = (results.min(axis=0) if is_time else results.max(axis=0)).tolist()
    return [
        Ratio(f"{path}: {figure}", ours, theirs, unit, against, TARGET, is_time)
        for (path, (against, _)), theirs in zip(paths.items(), others, strict=True)
    ]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def training_rate(name: str, dataset: Dataset, config: Config) -> Callable[[], float]:
    """Returns a function that trains on the newest requests, data loading included, and returns rows/s."""
    network = build_network(name, dataset.contract, {}).train()
    trainer = Trainer(name, network, dataset, config.train, config.seed)
    bf16, window = (
        uses_bf16(config.train, trainer.loader.device),
        dataset.windows.training[-TRAINING_REQUESTS:],
    )

    def rate() -> float:
        train_step, rows, start = TrainStep(network, bf16), 0, time.perf_counter()
        random = np.random.default_rng(0)
        for batch in trainer.loader.training(window, random, BATCH_RANGE[0], train_step.multiple):
            train_step.learn(batch)
            rows += batch.targets.labels.numel()
        network.zero_grad()
        return rows / (time.perf_counter() - start)

    return rate


def training(config: Config, dataset: Dataset, folder: Path, rounds: int) -> list[Ratio]:
    def inherited(*methods: str) -> list[Swap]:
        return [(NumbaJaggedOps, name, getattr(JaggedOps, name)) for name in methods]

    jagged: Paths = {
        "Numba jagged ops": ("PyTorch ops", inherited("products", "add_and_activate", "weighted_sum"))
    }
    models: dict[str, Paths] = {
        "din": {
            **jagged,
            "factorised attention": ("concatenation", [(FourWayJoin, "forward", plain.concatenated_join)]),
            "sparse optimiser": (
                "torch.optim.Adagrad",
                [(SparseOptimizer, "step", plain.torch_adagrad_step)],
            ),
        },
        "dmr": {**jagged, "written-out PReLU": ("PyTorch's", [(PReLU, "forward", plain.torch_prelu)])},
        "rib": {"CPU GRU": ("nn.GRU, padded", inherited("run_rnn"))},
    }
    if dataset.sampled:
        sampling = "Python loops", interpreted(negative_sampling, "_draw")
        models["din"] = {**models["din"], "negative sampling kernel": sampling}
    return [
        ratio
        for name, paths in models.items()
        for ratio in compare(
            f"{name} training", "rows/s", training_rate(name, dataset, config), paths, rounds
        )
    ]


def features_step(config: Config, dataset: Dataset, folder: Path, rounds: int) -> list[Ratio]:
    def measure() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as out:
            return seconds(partial(features, config, folder / "manifest", Path(out)))

    sorts = [*everywhere(arrays.grouped, plain.grouped), *everywhere(arrays.ordered, plain.ordered)]
    loops = [
        *interpreted(splits, "_newest_rows", "_is_first"),
        *interpreted(tables, "_first_interactions"),
        *interpreted(user_limits, "_within_quota", "_advance"),
        *interpreted(snapshot, "_count"),
    ]
    paths: Paths = {
        "sorting kernels": ("np.argsort and np.lexsort", sorts),
        "co-visitation kernel": ("scipy.sparse", [(covisitation.Covisits, "count", plain.count_covisits)]),
        "SVD": ("scipy's svds", [(snapshot, "item_vectors", plain.scipy_item_vectors)]),
        "SVD prefetching": ("none", [(svd, "_multiply", plain.without_prefetch(svd._multiply))]),
        "split and quota kernels": ("Python loops", loops),
    }
    return compare("features step", "s", measure, paths, rounds)


def trained_din(config: Config, dataset: Dataset, folder: Path) -> Path:
    """Returns the output folder of a DIN that is trained for one epoch, which is enough to time it."""
    if not (out := folder / "din").exists():
        short = config.train.model_copy(update={"epochs": 1, "catch_up": False})
        train_bundle("din", {}, dataset, short, config.seed, out / BUNDLE)
    return out


def gate_step(config: Config, dataset: Dataset, folder: Path, rounds: int) -> list[Ratio]:
    ChampionRef(run="benchmark").save(folder / "champion")
    models = [trained_din(config, dataset, folder)]
    evaluate(config, folder / "dataset", folder / "champion", models, folder / "evaluation")
    paths: Paths = {
        "GAUC kernel": ("pandas ranks", [(gauc, "_aucs", plain.pandas_aucs)]),
        "bootstrap kernel": ("NumPy", [(gauc, "_pivots", plain.numpy_pivots)]),
    }
    step = partial(gate, config, folder / "evaluation", folder / "verdict")
    return compare("gate step", "s", partial(seconds, step), paths, rounds)


def ranking(config: Config, dataset: Dataset, folder: Path, rounds: int) -> list[Ratio]:
    bundle, timeline = Bundle(trained_din(config, dataset, folder) / BUNDLE), dataset.timeline
    state, events = ItemState.of(dataset.log, dataset.contract.state), timeline.events
    ids, behaviors = (
        np.array(each.to_pylist()) for each in (state.items.ids["id"], timeline.behaviors["name"])
    )
    random, requests = np.random.default_rng(0), []
    for user in dataset.windows.gate.user[-RANK_REQUESTS:]:
        rows = slice(events.offsets[user], events.offsets[user + 1])
        item_ids, names = ids[events.item[rows]], behaviors[events.behavior[rows]]
        columns = item_ids, events.time[rows], names, events.dwell[rows], events.key[rows]
        history = UserHistory(*(column.tolist() for column in columns))
        requests.append((UserFeatures(history), random.choice(ids, CANDIDATES).tolist()))

    def measure() -> float:
        rank = partial(ranker.Ranker(bundle, state).rank, context={}, time=timeline.end)
        return 1000 * statistics.median(seconds(partial(rank, *request)) for request in requests)

    paths: Paths = {
        "id index": ("a dict", everywhere(IdIndex, plain.DictIndex)),
        "item gather kernel": ("NumPy indexing", [(item_encoder, "_gather", plain.gather_items)]),
        "profile and context cache": ("none", [(ranker, "CACHE_SIZE", 0)]),
        "counter kernel": ("Python loops", interpreted(decayed, "_replay")),
        "attribute version kernel": ("Python loops", interpreted(item_encoder, "version_rows")),
    }
    return compare(f"ranking {CANDIDATES} candidates", "ms", measure, paths, rounds)


PARTS = {"features": features_step, "training": training, "gate": gate_step, "rank": ranking}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config, dataset = prepared(arguments.task, folder, "train.device=cpu")
        set_up_device(config.train)
        parts = (PARTS[name](config, dataset, folder, arguments.rounds) for name in arguments.only)
        print(table([ratio for part in parts for ratio in part]))


if __name__ == "__main__":
    main()
