"""What every speed benchmark reports: our figure beside a peer's, from the same run."""

from collections.abc import Sequence
from typing import NamedTuple


class Ratio(NamedTuple):
    what: str
    ours: float
    theirs: float
    unit: str
    against: str
    target: float | None = None  # the least ratio that passes; None only informs
    lower_is_better: bool = False

    @property
    def ratio(self) -> float:
        """Above 1 when ours is the better."""
        return self.theirs / self.ours if self.lower_is_better else self.ours / self.theirs

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target


def table(ratios: Sequence[Ratio]) -> str:
    def figure(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    lines = ["| what | unit | seqrank | against | its figure | ratio | target |", "|---" * 7 + "|"]
    for each in ratios:
        target = "" if each.target is None else f"{each.target:.3g}x{', missed' * each.missed}"
        cells = (each.what, each.unit, figure(each.ours), each.against, figure(each.theirs))
        lines.append(f"| {' | '.join(cells)} | {each.ratio:.3g}x | {target} |")
    return "\n".join(lines)
