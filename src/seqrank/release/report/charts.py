"""The report's charts, as inline SVG. Legends are the page's, so no text of a user's goes through here."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seqrank.release.registry import Version
from seqrank.release.report.figures import Reliability
from seqrank.release.report.study import ItemMap
from seqrank.release.verdict import CHAMPION, ModelMetrics

P = ParamSpec("P")
Colours = Mapping[str, str]

# Okabe and Ito's colours, which colour-blind readers can tell apart, and one more.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#b8ad1f")
INK, GREY, FAINT = "#1f2933", "#8a94a0", "#d5dae0"
OUTCOMES = {"promoted": "#1a7f4b", "withheld": "#b7791f", "turned down": "#c2410c"}
HEAT = ("#d9e4f0", "#f2b134", "#b3261e")
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "seqrank",
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#edf0f3",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.markersize": 5,
}


def _chart(
    width: float, height: float, left: float = 0.65, bottom: float = 0.45
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, Markup]]:
    """Sizes are inches. Margins are fixed, since fitting them would draw each chart twice."""

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, Markup]:
        @wraps(draw)
        def svg(*arguments: P.args, **named: P.kwargs) -> Markup:
            with matplotlib.rc_context(_STYLE):
                figure, text = Figure((width, height)), io.StringIO()
                box = (left / width, bottom / height, 0.98 - left / width, 0.98 - bottom / height)
                draw(figure.add_axes(box), *arguments, **named)
                figure.savefig(
                    text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
                )
            return Markup("<svg" + text.getvalue().partition("<svg")[2])

        return svg

    return decorate


@_chart(4.4, 2.3, left=0.9)
def intervals(axes: Axes, figures: Mapping[str, ModelMetrics], colours: Colours) -> None:
    for row, (name, each) in enumerate(figures.items()):
        axes.plot(each.interval or (), [row] * len(each.interval or ()), color=colours[name], linewidth=2.5)
        axes.plot(np.array([each.gauc], float), [row], "o", color=colours[name], markersize=7)
    axes.set(yticks=range(len(figures)), yticklabels=list(figures), ylim=(len(figures) - 0.5, -0.5))
    axes.set_xlabel("GAUC, with its 95% interval")
    axes.locator_params("x", nbins=5)


@_chart(3.6, 2.9)
def calibration(axes: Axes, curves: Mapping[str, Reliability], colours: Colours) -> None:
    axes.axline((0, 0), slope=1, color=GREY, linestyle="--", linewidth=1)
    for name, curve in curves.items():
        axes.plot(curve.predicted, curve.observed, "o-", color=colours[name], markersize=3.5)
    axes.set(xlabel="mean score", ylabel="mean outcome")
    axes.locator_params(nbins=5)


@_chart(3.6, 2.9, left=0.7)
def learning(axes: Axes, curves: Mapping[str, Sequence[float | None]], label: str, colours: Colours) -> None:
    for name, values in curves.items():
        axes.plot(range(1, len(values) + 1), np.array(values, float), "o-", color=colours[name])
    axes.set(xlabel="epoch", ylabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.locator_params("y", nbins=5)


@_chart(10.8, 2.4, bottom=0.3)
def history(axes: Axes, versions: Sequence[Version]) -> None:
    def gaucs(names: Sequence[str]) -> list[float]:
        found = (version.verdict.figures.get(name) for version, name in zip(versions, names, strict=True))
        return [each.gauc if each and each.gauc is not None else np.nan for each in found]

    places = range(len(versions))
    axes.plot(places, gaucs([CHAMPION] * len(versions)), "_", color=INK, markersize=18, markeredgewidth=2)
    outcomes = [OUTCOMES[version.outcome] for version in versions]
    axes.scatter(places, gaucs([version.model for version in versions]), 50, outcomes, zorder=3)
    axes.set(xticks=places, xticklabels=[version.name for version in versions], ylabel="GAUC")
    axes.margins(y=0.1)
    axes.set_xlim(-0.5, len(versions) - 0.5)
    axes.locator_params("y", nbins=5)


@_chart(5.2, 3.7, left=0.05, bottom=0.05)
def item_map(axes: Axes, items: ItemMap, colours: Colours | None = None) -> None:
    """Coloured by group, or without `colours` by the rank of each item's score."""
    if colours is None:
        ranks = items.scores.argsort().argsort() / len(items.scores)
        fills = list(LinearSegmentedColormap.from_list("heat", HEAT)(ranks**2))
    else:
        fills = [colours.get(group or "", FAINT) for group in items.groups]
    x, y = items.points.T
    axes.scatter(x, y, s=24, c=fills, linewidths=0)
    axes.scatter(x[items.touched], y[items.touched], s=75, c="none", edgecolors=INK, linewidths=1.1)
    axes.set_axis_off()
