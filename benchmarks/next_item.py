"""RIB as published: Recall@20 and MRR@20 of the next item, with and without behaviour and dwell.

    python -m benchmarks.next_item TASK

Every event of the gate window is predicted among all items. One without an embedding is a miss.
"""

import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.tasks import prepared
from seqrank.features.contract import RESERVED
from seqrank.models.training.dataloader import as_batches
from seqrank.models.training.device import set_up_device
from seqrank.models.training.export import load_network
from seqrank.models.training.train_bundle import train_bundle

TOP = 20
INPUTS = {
    "item": {"behavior": False, "dwell": False},
    "item and behaviour": {"dwell": False},
    "item and dwell": {"behavior": False},
    "item, behaviour and dwell": {},
}


def main(task: Path) -> None:
    print(f"| inputs | Recall@{TOP} | MRR@{TOP} |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        config, dataset = prepared(
            task, Path(scratch), "features.min_count=1", "train.epochs=10", "train.threads=1"
        )
        set_up_device(config.train)
        requests = dataset.requests(dataset.windows.gate, negatives=1)
        for name, section in INPUTS.items():
            train_bundle("rib", {"preset": "paper", **section}, dataset, config.train, 0, Path(scratch, name))
            network, ranks = load_network(Path(scratch, name)), []
            for step in as_batches(dataset.replay(), requests, 512, torch.device("cpu"), signals=False):
                with torch.inference_mode():
                    _, state, candidates = network(step.inputs, step.layout)
                    logits, target = state.summary @ network.output.weight.t(), candidates.codes[:, :1, 0]
                    rank = (logits[:, RESERVED:] >= logits.gather(1, target)).sum(1)
                    ranks.append(rank.where(target[:, 0] >= RESERVED, TOP + 1))
            found = torch.cat(ranks)
            recall, reciprocal = (found <= TOP).float().mean(), ((found <= TOP) / found).mean()
            print(f"| {name} | {recall:.1%} | {reciprocal:.1%} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
