"""What each rank runs in test_distributed.py: its share of a few batches, some uneven and one empty."""

import sys
from pathlib import Path

import torch

from seqrank.features.offline.dataset import Dataset
from seqrank.models.training.distributed import ProcessGroup
from seqrank.models.training.train_step import TrainStep
from tests.models.networks import random_network, steps_of

# Without what is random, or is averaged over a rank's own rows.
STEADY = {"id_dropout": 0}
SECTIONS = {
    "din": STEADY | {"regularization": 0.01, "table_optimizer": "adam"},
    "dmr": STEADY | {"auxiliary_weight": 0},
    "rib": STEADY | {"dropout": 0, "next_item_weight": 0},
}
SHARES = [(range(0, 20), range(20, 40)), (range(40, 45), range(45, 80)), (range(80, 99), range(99, 99))]


def network_of(name, dataset):
    return random_network(name, dataset, **SECTIONS[name]).train()


def step_of(dataset, start, stop):
    requests = dataset.requests(dataset.windows.gate[start:stop], negatives=3)
    return next(steps_of(dataset, requests, 1000), None)


if __name__ == "__main__":
    dataset = Dataset.load(sys.argv[1])
    with ProcessGroup.from_environment(torch.device("cpu")) as group:
        for name in SECTIONS:
            train_step = TrainStep(network_of(name, dataset), False, group)
            for own in (shares[group.rank] for shares in SHARES):
                step = step_of(dataset, own.start, own.stop)
                train_step.learn(step, sum(group.counts(step.targets.labels.numel() if step else 0)[0]))
            torch.save(train_step.network.state_dict(), Path(sys.argv[2], f"{name}{group.rank}.pt"))
