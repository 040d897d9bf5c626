"""The commands that show the model registry and change the champion."""

import json
from typing import Annotated, Any

import typer

from seqrank.cli import terminal
from seqrank.cli.options import Workdir, open_registry
from seqrank.cli.terminal import out
from seqrank.core import clock
from seqrank.core.config import Config
from seqrank.core.errors import SeqrankError
from seqrank.core.journal.backup import JournalBackup
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace import SavedConfig, Workspace
from seqrank.core.workspace.feature_pointer import read_published, require_published
from seqrank.release.ab_test import compare
from seqrank.release.registry import Version
from seqrank.release.staleness import problems
from seqrank.scoring.model_card import verified_card

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def status(
    workdir: Workdir = None,
    as_json: AsJson = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check",
            help="Exit 1 on an old champion, old data, challengers that keep failing, or lost rows.",
        ),
    ] = False,
) -> None:
    """The champion, the last verdict and the age of the data."""
    workspace, registry = open_registry(workdir)
    registry_state, published = registry.read(), read_published(workspace)
    settings, watermark = workspace.root.load(SavedConfig), published.watermark if published else None
    found = problems(
        registry_state, watermark, (settings.config if settings else Config()).alerts, clock.now()
    )
    champion, last = registry_state.champion, registry_state.versions[-1] if registry_state.versions else None
    try:
        found += _losses(workspace)
    except SeqrankError as error:
        found += [f"The journal cannot be checked. {error}"]
    try:
        trial = compare(workspace)
    except SeqrankError as error:  # the store is down, which is when the rest is needed most
        trial, found = None, [*found, f"The trial's arms cannot be compared. {error}"]
    if as_json:
        state = {
            "champion": champion and {"version": champion.name, "model": champion.model} | _times(champion),
            "pinned": registry_state.pinned,
            "data_until": watermark and clock.to_datetime(watermark).isoformat(),
            "last_verdict": last and _described(last),
            "trial": trial and trial.model_dump(),
            "problems": found,
        }
        print(json.dumps(state, indent=1))
    else:
        if champion:
            pin = ", pinned by a rollback until `seqrank unpin`" if registry_state.pinned else ""
            made = clock.format_time(champion.created)
            out.print(f"Champion: {champion.name} ({champion.model}), made {made}{pin}")
        if watermark:
            out.print(f"Features: events up to {clock.format_time(watermark)}")
        if last:
            terminal.print_verdict(last)
        if trial:
            out.print("\n".join(trial.lines()))
        for problem in found:
            out.print(f"Problem: {problem}", style="red")
    if check and found:
        raise typer.Exit(1)


def _losses(workspace: Workspace) -> list[str]:
    if (published := read_published(workspace)) is None:
        return []
    with journal_of(workspace, published.store) as journal:
        return [loss.message] if (loss := JournalBackup(workspace).loss(journal, published)) else []


def recovered(workdir: Workdir = None) -> None:
    """Say that live rows which the store lost have been delivered again, or given up."""
    published = require_published(workspace := open_registry(workdir)[0])
    with journal_of(workspace, published.store) as journal:
        loss = JournalBackup(workspace).accept_loss(journal, published)
    out.print("The loss is no longer reported." if loss else "No loss is on record.")


def models(workdir: Workdir = None, as_json: AsJson = False) -> None:
    """Every version with its verdict, and every move of the champion."""
    registry_state = open_registry(workdir)[1].read()
    if as_json:
        listing = {
            "champion": registry_state.champion_name,
            "versions": [_described(version) for version in registry_state.versions],
            "moves": [move.model_dump() for move in registry_state.moves],
        }
        print(json.dumps(listing, indent=1))
        return
    for version in registry_state.versions:
        made = clock.format_time(version.created)
        marks = " (champion)" * (version.name == registry_state.champion_name) + " (pruned)" * version.pruned
        out.print(
            f"{version.name}{marks}  {made}  {version.outcome}  [{version.verdict.basis}]",
            style="bold",
        )
        out.print(f"    {version.explanation}")
    for move in (move for move in registry_state.moves if move.action != "promote"):
        at = clock.format_time(move.at)
        out.print(f"{at}  {move.action}: {move.before} -> {move.after}  {move.reason}".rstrip())
    if not registry_state.versions:
        out.print("No versions yet. `seqrank run` makes the first.")


def rollback(
    workdir: Workdir = None, reason: Annotated[str, typer.Option(help="Kept in the registry.")] = ""
) -> None:
    """Return to the previous champion, and keep it until `unpin`."""
    workspace, registry = open_registry(workdir)
    registry_state = registry.read()
    for name in registry_state.champion_history[-2:-1]:
        verified_card(registry.fetch(registry_state.servable(name).bundle))
    version = registry.rollback(reason)
    out.print(f"{version.name} ({version.model}) is the champion again, and stays until `seqrank unpin`.")
    _await_replicas(workspace, version)


def unpin(workdir: Workdir = None) -> None:
    """Let the gate replace the champion again after a rollback."""
    was_pinned = open_registry(workdir)[1].unpin()
    out.print(
        "The next challenger to pass the gate will be promoted." if was_pinned else "Nothing was pinned."
    )


def promote(
    version: Annotated[str, typer.Argument(help="As `seqrank models` lists it, such as v3.")],
    reason: Annotated[str, typer.Option(help="Why the gate is overridden. Kept in the registry.")],
    workdir: Workdir = None,
) -> None:
    """Make a version the champion, whatever its verdict was."""
    workspace, registry = open_registry(workdir)
    chosen = registry.read().servable(version)
    from seqrank.components.deploy import smoke_test_version

    smoke_test_version(workspace.config(), registry, chosen)
    registry.override(version, reason)
    out.print(f"{chosen.name} ({chosen.model}) is the champion. `seqrank rollback` undoes this.")
    _await_replicas(workspace, chosen)


def _await_replicas(workspace: Workspace, version: Version) -> None:
    from seqrank.serving.runtime.heartbeats import await_replicas

    await_replicas(workspace.config(), version.name)


def _times(version: Version) -> dict[str, str]:
    return {
        name: clock.to_datetime(getattr(version, name)).isoformat() for name in ("created", "trained_until")
    }


def _described(version: Version) -> dict[str, Any]:
    head = {"version": version.name, "model": version.model, "outcome": version.outcome, **_times(version)}
    return (
        head
        | {"withheld": version.withheld, "pruned": version.pruned}
        | version.verdict.model_dump(mode="json")
    )
