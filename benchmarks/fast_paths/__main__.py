"""What each hand-written fast path gains over its plain equivalent, on a figure that users see.

    python -m benchmarks.fast_paths TASK [--only PART ...]

TASK is a task folder, laid out as docs/benchmarks.md says. The parts features, training, gate and ranking
read it, and the others simulate their data. A path is worth keeping if it gains a fifth or more.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.fast_paths import ingest, pipeline, service, store
from benchmarks.fast_paths.comparison import Comparison
from benchmarks.ratios import table
from seqrank.core.gc_tuning import collect_less_often

PARTS = {
    "ingest": ingest.ingest_step,
    "features": pipeline.features_step,
    "training": pipeline.training,
    "gate": pipeline.gate_step,
    "publishing": store.publishing,
    "reading": store.reading,
    "ranking": pipeline.ranking,
    "service": service.service,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--users", type=int, default=30_000, help="in the logs of ingest and publishing")
    parser.add_argument(
        "--processor-time", action="store_true", help="for a busy machine; it hides the gain of parallel work"
    )
    given = parser.parse_args()
    collect_less_often()
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(given.task, Path(scratch), given.rounds, given.users, given.processor_time)
        print(table([ratio for name in given.only for ratio in PARTS[name](comparison)]))


if __name__ == "__main__":
    main()
