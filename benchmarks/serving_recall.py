"""How often /recommend finds a user's next item, against the most popular items.

    python -m benchmarks.serving_recall TASK WORKDIR [--requests 1000]

WORKDIR was trained on TASK. The requests are a sample of the first third of the task's. Histories include
the task's later events, while counters and similarities stay as the run published them.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from seqrank.core.workspace import Workspace
from seqrank.features.online.item_snapshot import load_state
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.release.registry import Registry
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.ranker import Ranker
from seqrank.scoring.retrieval import Retriever

SHOWN = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", type=Path)
    parser.add_argument("workdir", type=Workspace)
    parser.add_argument("--requests", type=int, default=1000)
    options = parser.parse_args()
    registry, drawn = Registry(options.workdir), options.workdir.config().serving.recommend_candidates
    bundle = Bundle(registry.fetch(registry.read().bundle_of(None)))
    ranker = Ranker(bundle, load_state(options.workdir, bundle.card.contract.state))
    logged, later, requests = (
        pd.read_csv(options.task / f"{name}.csv.gz", dtype={"user_id": str, "item_id": str})
        for name in ("events", "later_events", "requests")
    )
    clicks = requests[requests.label == 1].sort_values("timestamp")
    clicks = clicks[: len(clicks) // 3].sample(frac=1, random_state=0)[: options.requests]
    events = pd.concat([logged, later]).sort_values("timestamp", kind="stable")
    events = events.assign(behavior=events.get("behavior", "view"), dwell=events.get("dwell", np.nan), key=0)
    popular, retriever, hits = logged.item_id.value_counts().index[: 2 * drawn], Retriever(ranker), []
    offered = np.ones(len(ranker.items.ids), bool)
    by_user = events[events.user_id.isin(clicks.user_id)].set_index("user_id").sort_index(kind="stable")
    for click in clicks.itertuples():
        past = by_user[click.user_id : click.user_id].query(f"timestamp < {click.timestamp}")
        history = UserHistory(
            *(past[name].tolist() for name in ("item_id", "timestamp", "behavior", "dwell", "key"))
        )
        seen = set(history.last(bundle.card.contract.history).item_ids)
        ours = retriever.draw(history, drawn, offered, lambda each, seen=seen: each not in seen, 0)
        best = np.argsort(-ranker.rank(UserFeatures(history), ours, {}, click.timestamp).scores)[:SHOWN]
        theirs = [each for each in popular if each not in seen]
        lists = ours, [ours[place] for place in best], theirs[:drawn], theirs[:SHOWN]
        hits.append([click.item_id in each for each in lists])
    print(f"| {options.task.name}, {len(hits):,} requests | among {drawn} | among the top {SHOWN} |")
    print("|---|---|---|")
    for name, rates in zip(("/recommend", "popularity"), np.mean(hits, axis=0).reshape(2, 2), strict=True):
        print(f"| {name} | {rates[0]:.3f} | {rates[1]:.3f} |")


if __name__ == "__main__":
    main()
