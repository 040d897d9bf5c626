"""GAUC with its interval on 10M simulated rows, against a scikit-learn AUC for each user.

python -m benchmarks.gauc
"""

import time

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.ratios import Ratio, table
from seqrank.scoring.gauc import group_aucs

ROWS, USERS = 10_000_000, 100_000


def measure() -> list[Ratio]:
    random = np.random.default_rng(0)
    users, labels = random.integers(USERS, size=ROWS), random.random(ROWS) < 0.1
    scores = labels + random.standard_normal(ROWS)
    group_aucs(users[:100], labels[:100], scores[:100])  # loads the compiled code

    start = time.perf_counter()
    ours = group_aucs(users, labels, scores)
    ours.interval(0.025)
    middle = time.perf_counter()
    order = np.argsort(users)
    each = (rows for rows in np.split(order, np.flatnonzero(np.diff(users[order])) + 1))
    mixed = [rows for rows in each if 0 < labels[rows].sum() < len(rows)]
    aucs = [roc_auc_score(labels[rows], scores[rows]) for rows in mixed]
    theirs, end = np.average(aucs, weights=list(map(len, mixed))), time.perf_counter()
    np.testing.assert_allclose(ours.gauc or 0, theirs)
    what = "GAUC with its interval, 10M rows of 100k users"
    return [
        Ratio(what, middle - start, end - middle, "s", "scikit-learn, no interval", 50, lower_is_better=True)
    ]


if __name__ == "__main__":
    print(table(measure()))
