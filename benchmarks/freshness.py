"""What stale features cost: the default DIN, against one trained only for features that are a day old.

python -m benchmarks.freshness TASK [KEY=VALUE ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.tasks import prepared
from seqrank.core.clock import DAY
from seqrank.features.offline.replay import FeatureCutoffs
from seqrank.models.training.device import set_up_device
from seqrank.models.training.train_bundle import train_bundle
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.gauc import group_aucs

TRAININGS = {"default": (), "for a day's lag": ("requests.stale_share=1", "requests.stale_hours=[24, 24]")}


def main(task: Path, settings: list[str]) -> None:
    print("| trained | GAUC, live features | GAUC, a day old |\n|---|---|---|")
    for name, lag in TRAININGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            config, dataset = prepared(task, Path(scratch), *settings, *lag)
            set_up_device(config.train)
            train_bundle("din", {}, dataset, config.train, config.seed, Path(scratch, "bundle"))
            bundle, requests = Bundle(Path(scratch, "bundle")), dataset.requests(dataset.windows.gate)
            users, cells = np.repeat(requests.user, requests.sizes), []
            for cut in (requests.time, requests.time - DAY):
                scores = bundle.replay(dataset.replay(), requests, FeatureCutoffs.at(cut))
                cells.append(f"{group_aucs(users, requests.label, scores).gauc:.4f}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
