"""Prints the commands' progress, tables and messages."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from seqrank.core import progress
from seqrank.release.registry import Version

if TYPE_CHECKING:
    from rich.progress import Progress


# Without markup, so that ids and reasons are printed as they are.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)
if not out.is_terminal:
    out.width = 1000  # do not wrap tables in a log file

PLAIN_INTERVAL = 30  # seconds between lines when progress cannot be redrawn
_drawing = threading.Lock()


def install() -> None:
    """Sends progress and log messages to stderr: as bars on a terminal, and otherwise as plain lines."""
    progress.show_with(_bar if err.is_terminal else _lines)
    progress.log.addHandler(_StderrHandler())
    progress.log.setLevel(logging.INFO)
    progress.log.propagate = False


def table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def print_verdict(version: Version) -> None:
    verdict = version.verdict
    blend = f" of {verdict.blend}" if verdict.objectives else ""
    out.print(f"\nGAUC{blend} on {verdict.requests:,} requests of {verdict.users:,} users ({verdict.basis})")
    figures = table("model", "GAUC", "95% interval", "per request", "validation", "")
    for name, each in verdict.figures.items():
        interval = " to ".join(map(figure, each.interval)) if each.interval else "-"
        role = "challenger" if name == verdict.challenger else verdict.against if name == "champion" else ""
        figures.add_row(
            name,
            figure(each.gauc),
            interval,
            figure(each.gauc_per_request),
            figure(each.validation_gauc),
            role,
        )
    out.print(figures)
    if verdict.objectives:
        by_objective = table("objective", "users", *verdict.figures)
        for result in verdict.objectives.values():
            gaucs = (figure(result.figures[name].gauc) for name in verdict.figures)
            by_objective.add_row(result.objective.title, f"{result.users:,}", *gaucs)
        out.print(by_objective)
    nightly = figure(verdict.figures[verdict.challenger].gauc_nightly)
    out.print(f"With features from a nightly load only, {verdict.challenger} scores {nightly}.")
    if verdict.recommendations:
        lists = table("recommendations", "Hit@20", "NDCG@20", "coverage")
        for name, top in verdict.recommendations.items():
            lists.add_row(name, *map(figure, (top.hit_rate, top.ndcg, top.coverage)))
        out.print(lists)
    if warning := verdict.baseline_warning:
        out.print(warning, style="yellow")
    if unchecked := [check.name for check in verdict.checks if check.outcome == "unchecked"]:
        out.print(f"Too few users to check: {', '.join(unchecked)}.")
    style = "bold green" if version.outcome == "promoted" else "bold yellow"
    out.print(f"\nVerdict: {version.name} {version.outcome}. {version.explanation}", style=style)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(record.getMessage())


@contextmanager
def _bar(description: str, total: float | None) -> Iterator[progress.Advance]:
    bars = _bars()
    with _timed(description):
        with _drawing:
            task = bars.add_task(description, total=total)
            bars.start()
        try:
            yield lambda amount: bars.advance(task, amount)
        finally:
            with _drawing:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()


@cache
def _bars() -> Progress:
    """Returns the one display that all tasks share, since several run at once."""
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeRemainingColumn

    name = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), name, BarColumn(), TimeRemainingColumn())
    return Progress(*columns, console=err, transient=True, refresh_per_second=4)


@contextmanager
def _lines(description: str, total: float | None) -> Iterator[progress.Advance]:
    start = printed_at = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, printed_at
        done, now = done + amount, time.monotonic()
        if total and done and now - printed_at > PLAIN_INTERVAL:
            printed_at = now
            err.print(
                f"{description}: {done / total:.0%}, about {(now - start) * (total / done - 1):.0f} s left"
            )

    with _timed(description):
        yield advance


@contextmanager
def _timed(description: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    err.print(f"{description}: {time.monotonic() - start:.1f} s", style="dim")
