"""The gate step: decides from the evaluation whether to promote the challenger."""

import json
from pathlib import Path

from seqrank.core.config import Config
from seqrank.features.data import arrays
from seqrank.release.evaluation import Evaluation, ScoredRows
from seqrank.release.gate import judge
from seqrank.release.verdict import Verdict


def gate(config: Config, evaluation: Path, out: Path) -> Verdict:
    """Writes the verdict, and its figures as `metrics.json`."""
    verdict = judge(Evaluation.load(evaluation), arrays.load(ScoredRows, evaluation), config.gate)
    verdict.save(out)
    metrics = {
        name: figures.model_dump(exclude={"interval"}, exclude_none=True)
        for name, figures in verdict.figures.items()
    }
    summary = {"promote": verdict.promote, "challenger": verdict.challenger, "basis": verdict.basis}
    (out / "metrics.json").write_text(json.dumps(summary | metrics, indent=1))
    return verdict
