"""Chooses the online store that a run publishes to."""

import os
import secrets

from seqrank.core.config.serving import StoreConfig
from seqrank.core.errors import InputError
from seqrank.core.storage.redis_address import URL_VARIABLE, RedisAddress
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.copy_detection import is_copy
from seqrank.core.workspace.feature_pointer import StoreLocation
from seqrank.feature_repo.views import Definitions


def choose_store(workspace: Workspace, config: StoreConfig) -> StoreLocation:
    """Returns SQLite or Redis, going by the config, the environment and the store already in use.

    A workspace stays on Redis until the config says `sqlite`, so one run without its variables cannot move
    it.
    """
    registered = workspace.feast.load(Definitions)
    earlier = registered.store if registered and registered.store.redis else None
    url = config.url or (earlier.redis if earlier else None)
    if config.type == "sqlite" or not (config.type or url or os.environ.get(URL_VARIABLE)):
        if not workspace.root.is_local:
            raise InputError(
                f"{workspace} is on S3, where SQLite cannot be. Set store.url or {URL_VARIABLE}."
            )
        return StoreLocation()
    # With a random project name, workspaces can share a Redis, and a new one never finds an old one's rows.
    is_own = earlier and not is_copy(workspace, earlier)
    project = earlier.project if earlier and is_own else f"seqrank_{secrets.token_hex(4)}"
    return StoreLocation(redis=str(RedisAddress.resolve(url)), project=project)
