"""The commands that run the steps or work on files: `run`, `score`, `recommend` and `step`."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from seqrank.cli import options, terminal
from seqrank.cli.options import ConfigFile, Events, Impressions, Items, Overrides, Users, Workdir
from seqrank.core.config import parse_yaml
from seqrank.core.config_resolution import resolve_config
from seqrank.core.errors import InputError
from seqrank.core.schema import Table
from seqrank.release.registry import Version
from seqrank.release.report_store import file_of


def run(
    config: ConfigFile = None,
    events: Events = None,
    impressions: Impressions = None,
    items: Items = None,
    users: Users = None,
    overrides: Overrides = None,
    workdir: Workdir = None,
) -> None:
    """Ingest, validate, publish features, train, gate and deploy."""
    sources = {"events": events, "impressions": impressions, "items": items, "users": users}
    settings = resolve_config(config, overrides, workdir, **sources)
    from seqrank.pipelines.local import run_pipeline

    version = run_pipeline(settings)
    terminal.print_verdict(version)
    workspace, registry = options.open_registry(settings.workdir)
    champion = registry.read().champion_name
    if champion != version.name:
        terminal.out.print(f"The champion is {champion}." if champion else "There is no champion yet.")
    terminal.out.print(f"Report: {workspace.reports}/{file_of(version.name)}")
    command = "serve" if champion == version.name else "report"
    terminal.out.print(f"Next: seqrank {command} --workdir {shlex.quote(settings.workdir)}")


def score(
    requests: Annotated[Path, typer.Option(help="Rows of request_id, user_id, timestamp and item_id.")],
    out: Annotated[Path, typer.Option(help="Where to write request_id,item_id,score.")],
    events: Annotated[str | None, typer.Option(help="Events that arrived after training.")] = None,
    impressions: Annotated[str | None, typer.Option(help="Impressions that arrived after training.")] = None,
    items: Annotated[str | None, typer.Option(help="Items added or changed after training.")] = None,
    model: Annotated[
        str | None, typer.Option(help="A candidate of the last run, in place of the champion.")
    ] = None,
    objective: Annotated[
        str | None,
        typer.Option(
            help="One objective's name, or weights such as '{click: 1, like: 5}', in place of the blend."
        ),
    ] = None,
    workdir: Workdir = None,
) -> None:
    """Score a file of requests. Each sees only what happened before it."""
    config = options.open_workspace(workdir).config()
    from seqrank.components.score import score as score_file

    later: dict[Table, str | None] = {"events": events, "impressions": impressions, "items": items}
    blend = parse_yaml(objective, "--objective") if objective and objective.startswith("{") else objective
    paths = {table: path for table, path in later.items() if path}
    rows = score_file(config, requests, out, paths, model, blend)
    terminal.err.print(f"Wrote {rows:,} scores to {out}.")


def recommend(
    users: Annotated[str, typer.Option(help="`all`, a table with a user_id column, or a .txt list of ids.")],
    out: Annotated[Path, typer.Option(help="Where to write user_id,rank,item_id,score: CSV or .parquet.")],
    top_k: Annotated[int | None, typer.Option(help="Items for each user. By default 10.")] = None,
    request: Annotated[
        str, typer.Option(help="""Other fields of POST /recommend, such as '{"exclude_seen": ["buy"]}'.""")
    ] = "{}",
    workers: Annotated[
        int | None,
        typer.Option(min=1, help="The most processes, without Spark. By default one for each core."),
    ] = None,
    engine: Annotated[
        Literal["duckdb", "spark"] | None, typer.Option(help="By default the engine of the last run.")
    ] = None,
    workdir: Workdir = None,
) -> None:
    """Write recommendations for many users to a file."""
    config = options.open_workspace(workdir).config()
    try:
        body = json.loads(request)
    except ValueError as error:
        raise InputError(f"--request is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise InputError("--request must be a JSON object.")
    if engine:
        config = config.model_copy(update={"engine": config.engine.model_copy(update={"name": engine})})
    from seqrank.components.recommend import recommend as recommend_to_file

    body |= {} if top_k is None else {"top_k": top_k}
    count = recommend_to_file(config, None if users == "all" else Path(users), body, out, workers)
    terminal.err.print(f"Wrote recommendations for {count:,} users to {out}.")


def step(
    name: Annotated[str, typer.Argument(help="The step.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="Its inputs and output, as NAME=VALUE.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Run one step, as DVC and Kubeflow do."""
    from seqrank.components.runner.dispatch import Skipped, run_step

    match run_step(name, resolve_config(config, overrides), arguments or ()):
        case Version() as version:
            terminal.print_verdict(version)
        case Skipped(reason):
            terminal.out.print(reason)
