"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqrank.core.errors import InputError

if TYPE_CHECKING:
    from seqrank.core.config import Config
    from seqrank.core.workspace import Workspace
    from seqrank.release.registry import Registry

PARAMS = Path("params.yaml")

ConfigFile = Annotated[
    str | None,
    typer.Option("--config", help="A file or an s3:// URL. By default params.yaml, if there is one here."),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a config key.")
]
Workdir = Annotated[
    str | None,
    typer.Option(
        "--workdir",
        envvar="SEQRANK_WORKDIR",
        help="The workspace: a folder or an s3:// URL. By default the config's.",
    ),
]
Events = Annotated[
    str | None, typer.Option("--events", help="What users did: a file, folder, glob or S3 URL.")
]
Impressions = Annotated[str | None, typer.Option("--impressions", help="What users were shown.")]
Items = Annotated[str | None, typer.Option("--items", help="Item attributes.")]
Users = Annotated[str | None, typer.Option("--users", help="User profiles.")]


def resolve_config(
    config: str | None = None,
    overrides: list[str] | None = None,
    workdir: str | None = None,
    **sources: str | None,
) -> "Config":
    """`sources` are paths by table name."""
    from seqrank.core.config import load_config, parse_config

    values = {"workdir": workdir} | {f"data.{table}.path": path for table, path in sources.items()}
    if config and "://" in config:
        from seqrank.core.storage import Folder

        folder, _, name = config.rpartition("/")
        if (text := Folder(folder).read(name)) is None:
            raise InputError(f"Cannot read {config}: there is no such file.")
        return parse_config(text, overrides or (), values, config)
    path = Path(config) if config else PARAMS if PARAMS.exists() else None
    return load_config(path, overrides or (), values)


def open_workspace(workdir: str | None) -> "Workspace":
    from seqrank.core.workspace import Workspace

    return Workspace(workdir or resolve_config().workdir)


def open_registry(workdir: str | None) -> tuple["Workspace", "Registry"]:
    from seqrank.release.registry import Registry

    workspace = open_workspace(workdir)
    if not workspace.root.exists(""):
        raise InputError(
            f"There is no workspace at {workspace}. Pass --workdir, or make one with `seqrank run`."
        )
    return workspace, Registry(workspace)
