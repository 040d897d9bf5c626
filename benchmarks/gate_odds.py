"""How often the gate's main rule promotes a challenger of known true quality, on simulated scores.

    python -m benchmarks.gate_odds [TRIALS]

Users have 1 to 100 requests of 11 candidates, most of them few. Scores are normal, with the positives
shifted to give the true GAUC. The two models' errors are correlated, as those of one lineage are.
Up to 100 users, where errors are likeliest and trials cheap, there are ten times TRIALS.
"""

import sys
from statistics import NormalDist

import numpy as np

from seqrank.core.config.release import GateConfig
from seqrank.release.gate import beats_champion
from seqrank.scoring.gauc import group_aucs

CHAMPION, CANDIDATES, CORRELATION = 0.75, 11, 0.95
GAINS, USERS = (-0.005, -0.002, 0, 0.005, 0.02), (20, 30, 100, 300, 1000, 5000)


def trial(users: int, random: np.random.Generator) -> list[bool]:
    requests = np.minimum(np.ceil(random.lognormal(0, 1, users)), 100).astype(int)
    user = np.repeat(np.arange(users), requests * CANDIDATES)
    label = np.arange(len(user)) % CANDIDATES == 0
    noise, own = random.standard_normal((2, len(user)), np.float32)

    def scores(gauc: float, errors: np.ndarray) -> np.ndarray:
        return label * np.sqrt(2) * NormalDist().inv_cdf(gauc) + errors

    champion = group_aucs(user, label, scores(CHAMPION, noise))
    related = CORRELATION * noise + np.sqrt(1 - CORRELATION**2) * own
    challengers = (group_aucs(user, label, scores(CHAMPION + gain, related)) for gain in GAINS)
    # Without a gain the rule cannot pass, which spares most of the bootstraps.
    return [
        (each - champion).weighted.sum() > 0
        and beats_champion(each, champion, GateConfig()).outcome == "passed"
        for each in challengers
    ]


def main(trials: int) -> None:
    print(f"| users | {' | '.join(f'{gain:+g}' for gain in GAINS)} |\n{'|---' * (1 + len(GAINS))}|")
    for users in USERS:
        random = np.random.default_rng(users)
        shares = np.mean([trial(users, random) for _ in range(trials * (10 if users <= 100 else 1))], axis=0)
        print(f"| {users:,} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
