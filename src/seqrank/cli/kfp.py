"""Commands for Kubeflow Pipelines."""

import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from seqrank.cli import terminal
from seqrank.cli.options import ConfigFile, Events, Impressions, Items, Overrides, Users, Workdir
from seqrank.core.config_resolution import resolve_config
from seqrank.core.errors import InputError
from seqrank.release.registry import Version

app = typer.Typer(no_args_is_help=True, help="Run the job on Kubeflow Pipelines.")

KfpEndpoint = Annotated[
    str, typer.Option(envvar="KF_PIPELINES_ENDPOINT", help="KFP's URL. A bearer token goes in KFP_TOKEN.")
]
Namespace = Annotated[str | None, typer.Option(help="The profile's namespace, on a multi-user Kubeflow.")]
Experiment = Annotated[str, typer.Option(help="The experiment, which is created if need be.")]
Account = Annotated[str | None, typer.Option(help="The pods' service account. By default KFP's own.")]


@app.command("compile")
def compile_(
    out: Annotated[Path, typer.Option(help="Where to write it.")] = Path("pipeline.yaml"),
    config: ConfigFile = None,
    overrides: Overrides = None,
    retry_evicted: Annotated[
        bool, typer.Option("--retry-evicted", help="Retry evicted pods too. It needs backend 2.18 or later.")
    ] = False,
) -> None:
    """Write the pipeline's YAML for the config."""
    settings = resolve_config(config, overrides)
    from seqrank.pipelines.kubeflow.graph import compile_pipeline

    compile_pipeline(settings, out, retry_evicted)
    terminal.err.print(f"Wrote {out}.")


@app.command()
def submit(
    endpoint: KfpEndpoint,
    config: ConfigFile = None,
    events: Events = None,
    impressions: Impressions = None,
    items: Items = None,
    users: Users = None,
    overrides: Overrides = None,
    workdir: Workdir = None,
    namespace: Namespace = None,
    experiment: Experiment = "seqrank",
    service_account: Account = None,
    name: Annotated[str | None, typer.Option(help="The run's name. By default the time.")] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the run, and exit 1 unless it succeeds.")
    ] = False,
    timeout: Annotated[float | None, typer.Option(min=0, help="Wait at most this many seconds.")] = None,
) -> None:
    """Start a run for the config, and print its id."""
    sources = {"events": events, "impressions": impressions, "items": items, "users": users}
    settings = resolve_config(config, overrides, workdir, **sources)
    from seqrank.pipelines.kubeflow import submission

    server = submission.KfpServer(
        endpoint, namespace, experiment, service_account, os.environ.get("KFP_TOKEN")
    )
    with redirect_stdout(sys.stderr):  # KFP's client prints links
        run_id = submission.submit(server, settings, name)
    terminal.out.print(run_id)
    if wait or timeout is not None:
        submission.wait(server, run_id, timeout)
        terminal.err.print("The run succeeded. `seqrank status` has its verdict.")


@app.command()
def schedule(
    endpoint: KfpEndpoint,
    config: ConfigFile = None,
    events: Events = None,
    impressions: Impressions = None,
    items: Items = None,
    users: Users = None,
    overrides: Overrides = None,
    workdir: Workdir = None,
    namespace: Namespace = None,
    experiment: Experiment = "seqrank",
    service_account: Account = None,
    name: Annotated[str, typer.Option(help="A schedule that has this name is replaced.")] = "seqrank daily",
    cron: Annotated[str, typer.Option(help="Minute, hour, day, month and weekday.")] = "0 3 * * *",
) -> None:
    """Retrain on a schedule, one run at a time. Prints the recurring run's id."""
    sources = {"events": events, "impressions": impressions, "items": items, "users": users}
    settings = resolve_config(config, overrides, workdir, **sources)
    from seqrank.pipelines.kubeflow import submission

    server = submission.KfpServer(
        endpoint, namespace, experiment, service_account, os.environ.get("KFP_TOKEN")
    )
    with redirect_stdout(sys.stderr):
        recurring_id = submission.schedule(server, settings, name, cron)
    terminal.err.print(f"Schedule details: {server.page('recurringrun', recurring_id)}")
    terminal.out.print(recurring_id)


@app.command()
def manifests(config: ConfigFile = None, overrides: Overrides = None, workdir: Workdir = None) -> None:
    """Print the manifests that the deploy step would apply."""
    import yaml

    from seqrank.serving.kubernetes.manifests import service_manifests

    rendered = service_manifests(resolve_config(config, overrides, workdir))
    print(yaml.safe_dump_all(rendered.values(), sort_keys=False), end="")


@app.command(hidden=True)
def step(name: str, arguments: list[str]) -> None:
    """What a pod runs: a step, then its inputs and outputs as NAME VALUE pairs."""
    from seqrank.components.kubeflow.entrypoint import run_pod

    if len(arguments) % 2 or "config" not in arguments[::2]:
        raise InputError("Give the step's config, inputs and outputs as pairs of a name and a value.")
    if isinstance(result := run_pod(name, dict(zip(arguments[::2], arguments[1::2], strict=True))), Version):
        terminal.print_verdict(result)
