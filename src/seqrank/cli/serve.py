"""The commands for the service: `serve`, `bento` and `trial`."""

from typing import Annotated

import typer

from seqrank.cli import terminal
from seqrank.cli.options import Workdir, open_workspace
from seqrank.core import progress
from seqrank.core.errors import InputError
from seqrank.release.ab_test import compare, end_trial, plan_trial, start_trial
from seqrank.release.registry import Registry


def serve(
    workdir: Workdir = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 3000,
    workers: Annotated[
        int, typer.Option(min=1, envvar="SEQRANK_WORKERS", help="Processes. Each can keep one core busy.")
    ] = 1,
    host: Annotated[
        str, typer.Option(help="Beyond loopback, set SEQRANK_READ_KEY and SEQRANK_WRITE_KEY.")
    ] = "127.0.0.1",
    no_auth: Annotated[
        bool, typer.Option("--no-auth", help="Serve beyond loopback without API keys.")
    ] = False,
) -> None:
    """Serve the champion over HTTP, following promotions and new features without a restart."""
    from seqrank.serving.deployment import launch

    workspace = open_workspace(workdir)
    if workspace.root.is_local and not workspace.root.local().is_dir():
        raise InputError(f"There is no workspace at {workspace}. Make one with `seqrank run`.")
    if workspace.root.is_local and Registry(workspace).read().champion is None:
        terminal.err.print(
            f"{workspace} has no champion yet. The service will be ready once a run promotes one."
        )
    launch.serve(workspace.root.url, host, port, workers, no_auth)


def bento(workdir: Workdir = None) -> None:
    """Package the service and the champion with `bentoml build`, and print the Bento's tag."""
    from seqrank.serving.deployment.bento import build_bento

    terminal.out.print(build_bento(open_workspace(workdir)))


def trial(
    version: Annotated[
        str | None, typer.Argument(help="The version to try. Without it, show the trial.")
    ] = None,
    share: Annotated[float, typer.Option(help="The share of users that it serves.")] = 0.1,
    end: Annotated[bool, typer.Option("--end", help="End the trial: the champion serves everyone.")] = False,
    workdir: Workdir = None,
) -> None:
    """Let a version serve a sticky share of the users beside the champion, or end its trial."""

    workspace = open_workspace(workdir)
    config = workspace.config()  # a mistyped folder is an error, and is not created
    if version and end:
        raise InputError("Give a version to start a trial, or --end to end one, not both.")
    if version:
        from seqrank.serving.deployment.smoke_test import run_smoke_test

        registry = Registry(workspace)
        plan_trial(registry.read(), version, share)  # refuse before the slow smoke test
        with progress.task(f"Smoke-testing {version}"):
            run_smoke_test(config, registry.fetch(registry.read().version(version).bundle))
        started = start_trial(workspace, version, share)
        terminal.out.print(f"{version} now serves {100 * started.share:g}% of the users.")
        return
    try:
        report = compare(workspace)
        terminal.out.print("\n".join(report.lines()) if report else "No trial is running.")
    finally:  # a store that is down must not keep a bad version serving
        if end and (ended := end_trial(workspace)):
            terminal.out.print(f"The trial of {ended.version} has ended.")
