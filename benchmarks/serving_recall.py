"""How often /recommend finds a user's next item: its candidates, its order, and a trending count.

    python -m benchmarks.serving_recall TASK WORKDIR [--requests 1500]

WORKDIR was trained on TASK, and is not changed. The task's later events are applied in process, as live
events. Just before each of some evenly spaced positives, it asks for 20 items that the user has not touched.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from seqrank.core.journal.base import JournalEntry
from seqrank.core.workspace import Workspace
from seqrank.scoring.retrieval.sources import top_k
from seqrank.scoring.top_metrics import TOP
from seqrank.serving.in_process import LoadedChampion

COUNTED_EVENTS = (100, 300, 1000, 3000, 10_000, 100_000)  # the trending count's windows


def gain(item_id: str, ranked: Sequence[str]) -> float:
    """Returns the NDCG of a list with one relevant item."""
    return 1 / math.log2(ranked.index(item_id) + 2) if item_id in ranked else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("workdir", type=Workspace)
    parser.add_argument("--requests", type=int, default=1500)
    options = parser.parse_args()
    logged, later, requests = (
        pd.read_csv(options.task / f"{name}.csv.gz", dtype={"user_id": str, "item_id": str})
        for name in ("events", "later_events", "requests")
    )
    cases = requests[requests.label == 1]
    cases = cases[:: math.ceil(len(cases) / options.requests)]
    events = pd.concat([logged, later], ignore_index=True)
    items, item_ids = pd.factorize(events.item_id)
    rows_of, live = events.groupby("user_id").indices, later.assign(key=later.index).to_dict("records")

    champion, sent, gains = LoadedChampion(options.workdir), 0, defaultdict(list)
    for case in cases.itertuples():
        due = int(later.timestamp.searchsorted(case.timestamp))
        champion.consumer.apply([JournalEntry(champion.consumer.offset + 1, "events", live[sent:due])])
        sent, end = due, len(logged) + due
        body = {"user_id": case.user_id, "timestamp": case.timestamp, "top_k": TOP}
        (page,) = champion.recommend(champion.prepare(body), [case.user_id])
        gains["candidates"].append(gain(case.item_id, page.candidates))
        gains["/recommend"].append(gain(case.item_id, [item_id for item_id, _ in page.items()]))
        (user,) = champion.users([case.user_id])
        scores = champion.model.ranker.rank(user, page.candidates, {}, case.timestamp).scores
        gains["/rank"].append(gain(case.item_id, [page.candidates[at] for at in top_k(scores, TOP)]))
        own = rows_of.get(case.user_id, items[:0])
        for window in COUNTED_EVENTS:
            counts = np.bincount(items[max(end - window, 0) : end], minlength=len(item_ids))
            counts[items[own[own < end]]] = 0
            counted = np.flatnonzero(counts)
            gains[window].append(gain(case.item_id, list(item_ids[counted[top_k(counts[counted], TOP)]])))

    hits = {name: np.count_nonzero(each) / len(each) for name, each in gains.items()}
    best = max(COUNTED_EVENTS, key=hits.__getitem__)
    print("| task | requests | recall | trending count | ordered by /rank | /recommend | its NDCG |")
    print("|---|---|---|---|---|---|---|")
    print(
        f"| {options.task.name} | {len(cases):,} | {hits['candidates']:.3f} | {hits[best]:.3f} ({best:,}) "
        f"| {hits['/rank']:.3f} | {hits['/recommend']:.3f} | {np.mean(gains['/recommend']):.3f} |"
    )


if __name__ == "__main__":
    main()
