"""A verdict as KFP's UI shows it: figures to compare between runs, and a page that needs nothing else."""

from collections.abc import Iterable, Sequence
from html import escape

from seqrank.release.verdict import Verdict

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; margin: 1.5em; color: #222; background: #fff }
table { border-collapse: collapse; margin: 1em 0 }
th, td { padding: .25em 1.2em .25em 0; text-align: left; border-bottom: 1px solid #ddd }
"""


def verdict_metrics(verdict: Verdict) -> dict[str, float]:
    figures = verdict.figures | {"challenger": verdict.figures[verdict.challenger]}
    metrics = {
        f"{name}_{measure}": value
        for name, each in figures.items()
        for measure, value in each.model_dump(exclude={"interval"}, exclude_none=True).items()
    }
    counts = {"users": verdict.users, "requests": verdict.requests}
    flags = {name: int(getattr(verdict, name)) for name in ("promote", "sampled_negatives", "simulated")}
    return metrics | counts | flags


def verdict_page(verdict: Verdict) -> str:
    title = f"{verdict.challenger} {'passed the gate' if verdict.promote else 'was turned down'}"
    basis = f"GAUC on {verdict.requests:,} requests of {verdict.users:,} users ({verdict.basis})."
    figures = (
        (
            f"champion ({verdict.against})" if name == "champion" else name,
            _figure(each.gauc),
            " to ".join(map(_figure, each.interval or [None])),
            _figure(each.gauc_per_request),
            _figure(each.gauc_nightly),
            _figure(each.validation_gauc),
        )
        for name, each in verdict.figures.items()
    )
    checks = ((check.name, check.outcome, check.finding) for check in verdict.checks)
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f"<style>{STYLE}</style><h1>{escape(title)}</h1><p>{escape(verdict.reason)}</p><p>{escape(basis)}</p>"
        + _table(("Model", "GAUC", "95% interval", "Per request", "Nightly features", "Validation"), figures)
        + _table(("Check", "Outcome", "Finding"), checks)
        + "</html>\n"
    )


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "<table>" + line("th", heading) + "".join(line("td", row) for row in rows) + "</table>"
