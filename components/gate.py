"""The gate step: decides from the evaluation whether to promote the challenger."""

import json
from pathlib import Path

from seqrank.core.config import Config
from seqrank.features.data import arrays
from seqrank.release.evaluation import Evaluation, ScoredRows
from seqrank.release.gate import judge
from seqrank.release.verdict import ModelMetrics, Verdict


def gate(config: Config, evaluation: Path, out: Path) -> Verdict:
    """Writes the verdict, and its figures as `metrics.json`."""
    verdict = judge(Evaluation.load(evaluation), arrays.load(ScoredRows, evaluation), config.gate)
    verdict.save(out)
    metrics: dict[str, object] = {**_metrics(verdict.figures)}
    if verdict.objectives:
        metrics["objectives"] = {name: _metrics(each.figures) for name, each in verdict.objectives.items()}
    if figures := verdict.recommendations:
        metrics["recommendations"] = {
            name: each.model_dump(exclude_none=True) for name, each in figures.items()
        }
    summary = {"promote": verdict.promote, "challenger": verdict.challenger, "basis": verdict.basis}
    (out / "metrics.json").write_text(json.dumps(summary | metrics, indent=1))
    return verdict


def _metrics(figures: dict[str, ModelMetrics]) -> dict[str, object]:
    return {name: each.model_dump(exclude={"interval"}, exclude_none=True) for name, each in figures.items()}
