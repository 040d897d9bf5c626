"""The commands that set up a project and its data: `init`, `check` and `simulate`."""

import shlex
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqrank.cli import terminal
from seqrank.cli.options import ConfigFile, Events, Impressions, Items, Overrides, Users, Workdir
from seqrank.core.config import parse_config
from seqrank.core.config.data import ShopConfig
from seqrank.core.config_resolution import resolve_config
from seqrank.core.errors import InputError
from seqrank.core.schema import TABLES
from seqrank.core.source_locations import is_database
from seqrank.core.workspace import Workspace

if TYPE_CHECKING:
    from seqrank.core.workspace.manifest import Manifest
    from seqrank.ingest.validation.log_stats import LogStats
    from seqrank.ingest.validation.results import DataChecks

MAX_FILES_SHOWN = 20


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to start the project.")],
    events: Events = None,
    impressions: Impressions = None,
    items: Items = None,
    users: Users = None,
    preset: Annotated[str | None, typer.Option(help="The public data set that the files are from.")] = None,
    query: Annotated[
        list[str] | None, typer.Option(metavar="TABLE=SQL", help="What to select, for a table in a database.")
    ] = None,
) -> None:
    """Start a project: params.yaml, with columns proposed from your files, dvc.yaml and bentofile.yaml."""
    from seqrank.cli import project
    from seqrank.ingest.proposal.config_inference import Proposal, propose_sources

    paths = {
        table: path for table, path in zip(TABLES, (events, impressions, items, users), strict=True) if path
    }
    if (paths or preset) and not events:
        raise InputError("Give --events too: the other files only add to it.")
    sources: dict[str, Any] = {table: {"path": path} for table, path in paths.items()}
    for name, _, text in (each.partition("=") for each in query or ()):
        if name not in sources or not is_database(sources[name]["path"]):
            raise InputError('Write --query as "events=SELECT ...", and give that table a database\'s URL.')
        sources[name]["query"] = text
    given = parse_config("", values={"data": sources | {"preset": preset}}, source="init").data
    data: dict[str, Any] = {"preset": preset} if events else {"simulate": {"users": 2000, "days": 14}}
    proposals = {table: Proposal() for table in paths} if preset else propose_sources(given)
    for table, proposal in proposals.items():
        own = table if table in paths else "events"
        data[table] = {**sources[own], "path": _relative_to_project(folder, paths[own]), **proposal.settings}
    doubts: dict[str, str] = {table: each.doubt for table, each in proposals.items() if each.doubt}
    project.create(folder, data, doubts)

    terminal.out.print(
        f"Wrote a project, with its params.yaml, to {folder}{'' if events else ', for a simulated shop'}."
    )
    for table, proposal in proposals.items():
        for key, value in data[table].items():
            terminal.out.print(f"  {table}.{key}: {project.one_line(value)}")
        for note in proposal.notes:
            terminal.out.print(f"  {table}: {note}")
    for doubt in doubts.values():
        terminal.out.print(f"To settle in params.yaml: {doubt}", style="yellow")
    terminal.out.print(f"Next: cd {shlex.quote(str(folder))} && seqrank check && seqrank run")


def check(
    config: ConfigFile = None,
    events: Events = None,
    impressions: Impressions = None,
    items: Items = None,
    users: Users = None,
    overrides: Overrides = None,
    workdir: Workdir = None,
) -> None:
    """Read and validate the data as a run would, and sum it up. Only the list of rejected rows is kept."""
    sources = {"events": events, "impressions": impressions, "items": items, "users": users}
    settings = resolve_config(config, overrides, workdir, **sources)
    from seqrank.components.ingest import stage_sources
    from seqrank.ingest.validation.checks import run_checks
    from seqrank.ingest.validation.log_stats import summarise

    workspace = Workspace(settings.workdir)
    with tempfile.TemporaryDirectory(prefix="seqrank-") as folder:
        scratch = Workspace(folder)
        scratch.rejected = workspace.rejected
        manifest = stage_sources(settings, workspace, scratch)
        _print_files(manifest)
        _print_summaries(summarise(manifest, workspace, scratch), manifest.simulated)
        checks = run_checks(settings.checks, manifest, workspace, scratch)
    _print_checks(checks)
    checks.require()


def simulate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the Parquet files.")],
    users: Annotated[int, typer.Option(min=1, help="Each makes about two events a day.")] = 2000,
    items: Annotated[int, typer.Option(min=10, help="Items on the first day.")] = 600,
    days: Annotated[int, typer.Option(min=1, help="More days leave the earlier ones as they are.")] = 14,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    impressions: Annotated[bool, typer.Option(help="Also write what the shop showed.")] = True,
) -> None:
    """Write the log of a simulated shop."""
    from seqrank.ingest.simulation import shop

    if taken := [path for table in TABLES if (path := folder / f"{table}.parquet").exists()]:
        raise InputError(f"{taken[0]} already exists. Choose another folder, or move it away.")
    config = ShopConfig(users=users, items=items, days=days, seed=seed, impressions=impressions)
    paths = shop.simulate(config, folder)
    terminal.out.print(f"Wrote {days:,} days of a simulated shop to {folder}.")
    flags = (f"--{table} {shlex.quote(str(paths[table]))}" for table in TABLES if table in paths)
    terminal.out.print(f"Next: seqrank run {' '.join(flags)}")


def _relative_to_project(folder: Path, location: str) -> str:
    if "://" in location:
        return location
    path, root = Path(location).expanduser().absolute(), folder.absolute()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _print_files(manifest: Manifest) -> None:
    newest = [
        (each, each.stats)
        for each in manifest.deliveries
        if each.batch == manifest.batch and each.stats and each.stats.table == each.table
    ]
    skipped = {"no user": "without_user", "no item": "without_item"}
    skipped = {
        title: key for title, key in skipped.items() if any(getattr(stats, key) for _, stats in newest)
    }
    rows = terminal.table("table", "newest files", "read", "new", "repeated", *skipped, "set aside")
    for delivery, stats in newest[-MAX_FILES_SHOWN:]:
        counts = (
            stats.rows,
            delivery.rows,
            stats.repeated,
            *(getattr(stats, key) for key in skipped.values()),
            stats.rejected,
        )
        rows.add_row(delivery.table, delivery.label, *(f"{count:,}" for count in counts))
    rows.columns[1].overflow = "fold"
    terminal.out.print(rows)
    if len(newest) > MAX_FILES_SHOWN:
        terminal.out.print(f"and {len(newest) - MAX_FILES_SHOWN:,} more")


def _print_summaries(summaries: list[LogStats], simulated: bool) -> None:
    for summary in summaries:
        terminal.out.print(f"\n{summary.table}{' (simulated)' if simulated else ''}", style="bold")
        width = max(map(len, summary.facts))
        for name, fact in summary.facts.items():
            terminal.out.print(f"  {name:{width}}  {fact}")


def _print_checks(checks: DataChecks) -> None:
    outcomes = [each.passed for each in checks.checks]
    terminal.out.print(f"\nChecks: {outcomes.count(True)} passed, {outcomes.count(False)} failed.")
    if unchecked := dict.fromkeys(each.name for each in checks.checks if each.passed is None):
        terminal.out.print(f"Too little data to check: {', '.join(unchecked)}.")
    if checks.pending or checks.orphan_clicks:
        terminal.out.print(checks.attribution)
