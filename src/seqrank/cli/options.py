"""Options that several commands share."""

from typing import Annotated

import typer

from seqrank.core.config_resolution import resolve_config
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry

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
    str | None,
    typer.Option("--events", help="What users did: a file, folder, glob, or a bucket's or database's URL."),
]
Impressions = Annotated[str | None, typer.Option("--impressions", help="What users were shown.")]
Items = Annotated[str | None, typer.Option("--items", help="Item attributes.")]
Users = Annotated[str | None, typer.Option("--users", help="User profiles.")]


def open_workspace(workdir: str | None) -> Workspace:
    return Workspace(workdir or resolve_config().workdir)


def open_registry(workdir: str | None) -> tuple[Workspace, Registry]:
    workspace = open_workspace(workdir)
    if not workspace.root.exists(""):
        raise InputError(
            f"There is no workspace at {workspace}. Pass --workdir, or make one with `seqrank run`."
        )
    return workspace, Registry(workspace)
