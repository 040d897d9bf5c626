"""The report step: writes the run as one HTML page. It runs last, to show whether the model was deployed."""

from collections.abc import Sequence
from pathlib import Path

from seqrank.components.runner.dispatch import is_experiment
from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.features.data import arrays
from seqrank.features.offline.dataset import Dataset
from seqrank.ingest.validation.results import DataChecks
from seqrank.release import promotion, report_store
from seqrank.release.evaluation import ScoredRows
from seqrank.release.registry import Registry
from seqrank.release.report.page import ReportInputs, render
from seqrank.release.report.reliance import reliance
from seqrank.release.report.study import case_study
from seqrank.release.verdict import Verdict
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import BUNDLE, ModelCard


def report(
    config: Config,
    checks: Path,
    dataset: Path,
    models: Sequence[Path],
    evaluation: Path,
    verdict: Path,
    out: Path | None = None,
) -> str:
    """Returns the page. The workspace keeps it under the verdict's version, and `out` as `report.html`."""
    workspace, decision = Workspace(config.workdir), Verdict.load(verdict)
    registry_state = Registry(workspace).read()
    version = None if is_experiment() else promotion.recorded(registry_state, decision)
    cards = {model / BUNDLE: ModelCard.load(model / BUNDLE) for model in models}
    folders = {card.model: folder for folder, card in cards.items()}
    with progress.task("Drawing the report"):
        data, challenger = Dataset.load(dataset), Bundle(folders[decision.challenger])
        study = case_study(data, Bundle(folders["din"]) if "din" in folders else challenger)
        study = None if study and study.user_id in read_erasures(workspace) else study
        page = render(
            ReportInputs(
                verdict=decision,
                version=version,
                registry_state=registry_state,
                rows=arrays.load(ScoredRows, evaluation),
                cards=list(cards.values()),
                checks=DataChecks.load(checks),
                study=study,
                reliance=reliance(data, challenger),
                fewest_users=config.gate.min_users,
            )
        )
    if version:
        report_store.keep(workspace, version.name, page, study.user_id if study else None)
        report_store.discard(workspace, {each.name for each in registry_state.versions if each.pruned})
    if out:
        out.mkdir(parents=True, exist_ok=True)
        (out / "report.html").write_text(page, encoding="utf-8")
    return page
