"""The fast paths of the features step, training, the gate and the ranker, on a task's log."""

import statistics
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime

from benchmarks.fast_paths import plain
from benchmarks.fast_paths.comparison import Comparison, Paths, Swap, interpreted
from benchmarks.ratios import Ratio
from benchmarks.tasks import prepared
from seqrank.components.evaluate import evaluate
from seqrank.components.features import features
from seqrank.components.gate import gate
from seqrank.core.config import Config
from seqrank.features.counters import decayed, user_limits
from seqrank.features.data import tables
from seqrank.features.offline import negative_sampling, splits
from seqrank.features.offline.dataset import Dataset
from seqrank.features.online.item_snapshot import ItemState
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.features.similarity import covisitation, snapshot, svd
from seqrank.models.layers.blocks import FourWayJoin
from seqrank.models.ops.jagged import JaggedOps
from seqrank.models.ops.jagged_cpu import NumbaJaggedOps
from seqrank.models.registry import build_network
from seqrank.models.training.device import set_up_device, uses_bf16
from seqrank.models.training.export import export, load_network
from seqrank.models.training.sparse_optimizer import SparseOptimizer
from seqrank.models.training.train_bundle import train_bundle
from seqrank.models.training.train_step import TrainStep
from seqrank.models.training.trainer import BATCH_RANGE, Trainer
from seqrank.release.evaluation import ChampionRef
from seqrank.scoring import gauc, ranker
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import BUNDLE, GRAPH

TRAINING_REQUESTS, CANDIDATES, RANK_REQUESTS = 4096, 200, 100


@cache
def _prepared(comparison: Comparison) -> tuple[Config, Dataset]:
    config, dataset = prepared(comparison.task, comparison.folder, "train.device=cpu")
    set_up_device(config.train)
    return config, dataset


@cache
def _trained_din(comparison: Comparison) -> Path:
    """Returns the output folder of a DIN that is trained for one epoch, which is enough to time it."""
    (config, dataset), out = _prepared(comparison), comparison.folder / "din"
    short = config.train.model_copy(update={"epochs": 1, "catch_up": False})
    train_bundle("din", {}, dataset, short, config.seed, out / BUNDLE)
    return out


def _training_rate(comparison: Comparison, name: str) -> Callable[[], float]:
    """Returns a function that trains on the newest requests, data loading included, and returns rows/s."""
    config, dataset = _prepared(comparison)
    network = build_network(name, dataset.contract, {}).train()
    trainer = Trainer(name, network, dataset, config.train, config.seed)
    bf16, window = (
        uses_bf16(config.train, trainer.loader.device),
        dataset.windows.training[-TRAINING_REQUESTS:],
    )

    def rate() -> float:
        train_step, rows, start = TrainStep(network, bf16), 0, comparison.now()
        random = np.random.default_rng(0)
        for batch in trainer.loader.training(window, random, BATCH_RANGE[0], train_step.multiple):
            train_step.learn(batch)
            rows += batch.targets.labels.numel()
        network.zero_grad()
        return rows / (comparison.now() - start)

    return rate


def training(comparison: Comparison) -> list[Ratio]:
    def inherited(*methods: str) -> list[Swap]:
        return [(NumbaJaggedOps, name, getattr(JaggedOps, name)) for name in methods]

    din = {
        "Numba jagged ops": ("PyTorch ops", inherited("products", "add_and_activate", "weighted_sum")),
        "sparse optimiser": ("torch.optim.Adagrad", [(SparseOptimizer, "step", plain.torch_adagrad_step)]),
    }
    if _prepared(comparison)[1].sampled:
        din["negative sampling kernel"] = "Python loops", interpreted(negative_sampling, "_draw")
    rib = {"CPU GRU": ("nn.GRU, padded", inherited("run_rnn"))}
    return [
        *comparison.compare("training DIN", "rows/s", _training_rate(comparison, "din"), din),
        *comparison.compare("training RIB", "rows/s", _training_rate(comparison, "rib"), rib),
    ]


def features_step(comparison: Comparison) -> list[Ratio]:
    (config, _), folder = _prepared(comparison), comparison.folder

    def measure() -> float:
        with tempfile.TemporaryDirectory(dir=folder) as out:
            return comparison.seconds(partial(features, config, folder / "manifest", Path(out)))

    loops = [
        *interpreted(splits, "_newest_rows", "_is_first"),
        *interpreted(tables, "_first_interactions"),
        *interpreted(user_limits, "_within_quota", "_advance"),
        *interpreted(snapshot, "_count"),
    ]
    cache_lines = [(svd, "_multiply", plain.without_prefetch(svd._multiply)), (svd, "_aligned", np.zeros)]
    paths: Paths = {
        "co-visitation kernel": ("scipy.sparse", [(covisitation.Covisits, "count", plain.count_covisits)]),
        "SVD's aligned and prefetched rows": ("neither", cache_lines),
        "split and quota kernels": ("Python loops", loops),
    }
    return comparison.compare("features step", "s", measure, paths)


def gate_step(comparison: Comparison) -> list[Ratio]:
    (config, _), folder = _prepared(comparison), comparison.folder
    ChampionRef(run="benchmark").save(folder / "champion")
    models = [_trained_din(comparison)]
    evaluate(config, folder / "dataset", folder / "champion", models, folder / "evaluation")
    paths: Paths = {
        "GAUC kernel": ("pandas ranks", [(gauc, "_aucs", plain.pandas_aucs)]),
        "bootstrap kernel": ("NumPy", [(gauc, "_pivots", plain.numpy_pivots)]),
    }
    step = partial(gate, config, folder / "evaluation", folder / "verdict")
    return comparison.compare_times("gate step", step, paths)


def ranking(comparison: Comparison) -> list[Ratio]:
    """Times `Ranker.rank`, which is the `model` stage of /rank."""
    dataset = _prepared(comparison)[1]
    bundle, timeline = Bundle(_trained_din(comparison) / BUNDLE), dataset.timeline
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
        return 1000 * statistics.median(comparison.seconds(partial(rank, *request)) for request in requests)

    paths: Paths = {
        "factorised attention": ("concatenation", [(bundle, "_session", _concatenating(bundle, dataset))]),
        "counter kernel": ("Python loops", interpreted(decayed, "_replay")),
    }
    return comparison.compare(f"ranking {CANDIDATES} candidates", "ms", measure, paths)


def _concatenating(bundle: Bundle, dataset: Dataset) -> onnxruntime.InferenceSession:
    """Returns a session for the bundle's network, exported with the attention's input concatenated."""
    example = next(dataset.replay().batches(dataset.requests(dataset.windows.gate[-1:]))).part(0, 1)
    with tempfile.TemporaryDirectory() as out, patch.object(FourWayJoin, "forward", plain.concatenated_join):
        export(load_network(bundle.folder), example, Path(out))
        return onnxruntime.InferenceSession(Path(out, GRAPH), bundle._session.get_session_options())
