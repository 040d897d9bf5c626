"""Renders the report as one HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version as installed
from itertools import cycle

from jinja2 import Environment, PackageLoader, StrictUndefined

from seqrank.core import clock
from seqrank.ingest.validation.results import DataChecks
from seqrank.release.evaluation import ScoredRows
from seqrank.release.registry import RegistryState, Version
from seqrank.release.report import charts
from seqrank.release.report.figures import reliability, slices
from seqrank.release.report.reliance import Reliance
from seqrank.release.report.study import CaseStudy
from seqrank.release.verdict import BASELINES, CHAMPION, POPULARITY, Verdict
from seqrank.scoring.gauc import relative_improvement
from seqrank.scoring.model_card import ModelCard

VERSIONS = 30  # the newest, which are drawn


@dataclass(frozen=True)
class ReportInputs:
    verdict: Verdict
    version: Version | None  # an experiment has none
    registry_state: RegistryState
    rows: ScoredRows
    cards: Sequence[ModelCard]
    checks: DataChecks
    study: CaseStudy | None
    reliance: Sequence[Reliance]  # the challenger's
    fewest_users: int  # that the gate judges a slice by


def render(run: ReportInputs) -> str:
    figures, study = run.verdict.figures, run.study
    base = CHAMPION if CHAMPION in figures else POPULARITY
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"figure": _figure, "moment": clock.format_time, "age": _age}
    return environment.get_template("page.html.jinja").render(
        **vars(run),
        charts=charts,
        colours=dict(zip(figures, cycle(charts.PALETTE))) | {CHAMPION: charts.INK, POPULARITY: charts.GREY},
        group_colours=dict(zip(study.groups if study else (), charts.PALETTE, strict=False)),
        base=base,
        gains={
            name: relative_improvement(each.gauc, figures[base].gauc or 0)
            for name, each in figures.items()
            if each.gauc is not None and name != base
        },
        slices=slices(run.rows, list(figures)),
        curves={name: reliability(run.rows, name) for name in figures if name not in BASELINES},
        validation={card.model: [epoch.validation_gauc for epoch in card.epochs] for card in run.cards},
        # Each model has a loss of its own, so only their changes compare.
        losses={
            card.model: [epoch.loss / (card.epochs[0].loss or 1) for epoch in card.epochs]
            for card in run.cards
        },
        versions=run.registry_state.versions[-VERSIONS:],
        release=installed("seqrank"),
    )


def _figure(value: float | None, spec: str = "{:.4f}") -> str:
    return "-" if value is None else spec.format(value)


def _age(span: int) -> str:
    units = ((clock.DAY, "d"), (clock.HOUR, "h"), (clock.MINUTE, "min"))
    size, unit = next((each for each in units if span >= 2 * each[0]), (clock.SECOND, "s"))
    return f"{span // size:,} {unit}"
