"""The processor time of /rank as a user's history grows, on simulated data.

    python -m benchmarks.long_history

One DIN with `features.long_history: 10000` ranks 200 candidates for users with histories of several lengths.
Requests go through the service's guard and handlers in this process, and read the users from SQLite.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.recommend_cost import milliseconds
from tests.safety.service import Service
from tests.workspaces import HOUR, START, clubs_log, log_config, run_in_process

LENGTHS, ITEMS, CANDIDATES, REQUESTS = (50, 1000, 10_000), 400, 200, 200


def main() -> None:
    random, user_ids = np.random.default_rng(0), np.repeat([f"reader{n}" for n in LENGTHS], LENGTHS)
    readers = pd.DataFrame({"user_id": user_ids, "item_id": random.integers(ITEMS, size=len(user_ids))})
    readers["timestamp"] = START + random.integers(24 * HOUR, size=len(readers))
    events = pd.concat([clubs_log(users=2000, items=ITEMS)["events"], readers])
    items = pd.DataFrame({"item_id": range(ITEMS), "category": [f"c{n % 20}" for n in range(ITEMS)]})
    settings = ("features.history=50", f"features.long_history={max(LENGTHS)}", "train.models=[din]")
    with tempfile.TemporaryDirectory() as scratch:
        config = log_config(Path(scratch), *settings, "features.similarity={}", events=events, items=items)
        run_in_process(config)
        service = Service(config.workdir)
        asked = [
            {"user_id": f"reader{length}", "item_ids": random.choice(ITEMS, CANDIDATES, False).tolist()}
            for _ in range(REQUESTS)
            for length in LENGTHS
        ]
        medians = np.median(np.reshape(milliseconds(service, "/rank", asked), (REQUESTS, -1)), axis=0)
    print("| events | median, ms |\n|---|---|")
    for length, median in zip(LENGTHS, medians, strict=True):
        print(f"| {length:,} | {median:.1f} |")


if __name__ == "__main__":
    main()
