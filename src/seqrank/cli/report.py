"""`seqrank report`: opens or copies a run's HTML report."""

import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from seqrank.cli import options, terminal
from seqrank.cli.options import Workdir
from seqrank.core.errors import InputError
from seqrank.release.report_store import file_of


def report(
    version: Annotated[
        str | None, typer.Argument(help="As `seqrank models` lists it. By default the last run's.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Copy it to this file, and open no browser.")] = None,
    workdir: Workdir = None,
) -> None:
    """Open a run's report in the browser, and print where it is."""

    workspace, registry = options.open_registry(workdir)
    if not (registry_state := registry.read()).versions:
        raise InputError(f"No run has reached a verdict in {workspace} yet. Start one with `seqrank run`.")
    chosen = registry_state.version(version) if version else registry_state.versions[-1]
    if (page := workspace.reports.read(name := file_of(chosen.name))) is None:
        cause = "it went with its bundle (retention.versions)" if chosen.pruned else "its run did not finish"
        raise InputError(f"{chosen.name} has no report: {cause}.")
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"--out {out} must be a file in an existing folder.")
    if out or not workspace.root.is_local:
        (path := out or Path(f"seqrank-{name}")).write_bytes(page)
    else:
        path = workspace.reports.local(name)
    terminal.out.print(str(path))
    if terminal.out.is_terminal and not out:
        webbrowser.open(path.absolute().as_uri())
