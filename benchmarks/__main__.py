"""Every speed benchmark, as ratios to a peer in the same run. Nothing else should be running.

    make bench [TASKS=FOLDER] [CHECK=1]

FOLDER holds the real tasks `globo` and `beauty`, laid out as docs/benchmarks.md says. Without it, the rows
that need them are left out. With CHECK, a missed target exits with 1.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import gauc, peers, preparation, scale, serving, training, whole_run
from benchmarks.ratios import Ratio, table


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", type=Path, nargs="?")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--peers", type=Path, default=peers.ENVIRONMENT, help="made if it is not there")
    parser.add_argument("--only", nargs="+", metavar="PART")
    arguments = parser.parse_args()
    tasks, environment = arguments.tasks, peers.installed(arguments.peers)
    parts: dict[str, Callable[[], list[Ratio]]] = {
        "serving": lambda: serving.measure(environment),
        "gauc": gauc.measure,
        "training": lambda: training.measure(environment),
    }
    if tasks:
        parts["preparation"] = lambda: preparation.measure(tasks / "globo")
        parts["scale"] = lambda: scale.measure(tasks / "globo")
        parts["whole_run"] = lambda: whole_run.measure(tasks / "beauty", environment)
    if unknown := set(arguments.only or ()) - parts.keys():
        parser.error(
            f"{', '.join(unknown)}: the parts are {', '.join(parts)}, and more with a folder of tasks."
        )
    ratios = []
    for name in arguments.only or parts:
        print(f"Measuring {name}...", file=sys.stderr)
        ratios += parts[name]()
    print(table(ratios))
    sys.exit(arguments.check and any(each.missed for each in ratios))


if __name__ == "__main__":
    main()
