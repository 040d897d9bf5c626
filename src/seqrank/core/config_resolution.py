"""Builds the config of a command or an API call from its file, overrides and flags."""

from collections.abc import Sequence
from pathlib import Path

from seqrank.core.config import Config, load_config, parse_config
from seqrank.core.errors import InputError
from seqrank.core.storage.folder import Folder

PARAMS = Path("params.yaml")


def resolve_config(
    config: str | None = None,
    overrides: Sequence[str] | None = None,
    workdir: str | None = None,
    **sources: str | None,
) -> Config:
    """Returns the config. `config` is a file or an s3:// URL, and `sources` are paths by table name."""
    values = {"workdir": workdir} | {f"data.{table}.path": path for table, path in sources.items()}
    if config and "://" in config:
        folder, _, name = config.rpartition("/")
        if (text := Folder(folder).read(name)) is None:
            raise InputError(f"Cannot read {config}: there is no such file.")
        return parse_config(text, overrides or (), values, config)
    path = Path(config) if config else PARAMS if PARAMS.exists() else None
    return load_config(path, overrides or (), values)
