"""Opens a workspace's Feast store, and registers and removes its definitions."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from importlib.resources import files
from typing import Any

import yaml
from feast import FeatureStore, RepoConfig

from seqrank.core.journal.factory import STORE_TIMEOUT
from seqrank.core.storage.redis_address import PASSWORD_VARIABLE, RedisAddress
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.disk_reserve import reserve_space
from seqrank.core.workspace.feature_pointer import StoreLocation
from seqrank.feature_repo.definitions import feast_objects
from seqrank.feature_repo.views import Definitions

REGISTRY, ONLINE = "registry.db", "online.db"
KEY_VERSION = 3  # of Feast's serialisation of entity keys


def open_store(
    workspace: Workspace, store: StoreLocation, timeout: float = STORE_TIMEOUT, overwrite: bool = False
) -> FeatureStore:
    """Opens the store. With `overwrite`, Redis accepts a row whatever its timestamp, as SQLite does."""
    address = RedisAddress.resolve(store.redis) if store.redis else None
    settings = _settings(workspace, store, address, timeout)
    # The cached registry never expires, so no request pays for a refresh. New definitions need a new store.
    settings["registry"]["cache_ttl_seconds"] = 0
    if address:
        settings["online_store"]["skip_dedup"] = overwrite
    return FeatureStore(config=RepoConfig(**settings))


def apply(workspace: Workspace, definitions: Definitions, feast: FeatureStore) -> None:
    """Adds the definitions, and makes the workspace's `feast` folder a repository for Feast's own CLI."""
    store = definitions.store
    workspace.feast.save(definitions)
    workspace.feast.write("repository.py", (files("seqrank.feature_repo") / "repository.py").read_bytes())
    address = RedisAddress.resolve(store.redis) if store.redis else None
    if address and address.password:
        address = replace(address, password=f"${{{PASSWORD_VARIABLE}}}")
    settings = yaml.safe_dump(
        _settings(workspace, store, address, STORE_TIMEOUT), sort_keys=False, width=1000
    )
    workspace.feast.write("feature_store.yaml", settings.encode())
    if not address:
        reserve_space(workspace)
        # Otherwise every chunk that a run writes would lock the service's reads out.
        with closing(sqlite3.connect(workspace.feast.local(ONLINE), timeout=STORE_TIMEOUT)) as db:
            db.execute("PRAGMA journal_mode = WAL")
    feast.apply(list(feast_objects(workspace, definitions)))


def remove_unused_views(workspace: Workspace, definitions: Definitions, feast: FeatureStore) -> None:
    """Removes the views that no retained model reads, with their rows. Other teams' objects stay."""
    wanted = {each.name for each in feast_objects(workspace, definitions)}
    views = [view for view in feast.list_feature_views() if view.name not in wanted]
    ours = [view for view in views if view.batch_source and view.batch_source.name == f"log_for_{view.name}"]
    services = [
        service
        for service in feast.list_feature_services()
        if {each.name for each in service.feature_view_projections} & {view.name for view in ours}
    ]
    if ours:
        stale: list[Any] = [*services, *ours, *(view.batch_source for view in ours)]
        stale += (view.stream_source for view in ours if view.stream_source)
        feast.apply([], objects_to_delete=stale, partial=False)


def _settings(
    workspace: Workspace, store: StoreLocation, address: RedisAddress | None, timeout: float
) -> dict[str, Any]:
    online = {"type": "sqlite", "path": f"{workspace.feast}/{ONLINE}"}
    if address:
        # Feast splits this at commas, and reads each value as JSON.
        options = (
            f"{name}=" + json.dumps(value).replace(",", r"\u002c")
            for name, value in address.options(timeout).items()
        )
        online = {
            "type": "redis",
            "connection_string": ",".join([f"{address.host}:{address.port}", *options]),
        }
    return {
        "project": store.project,
        "provider": "local",
        "registry": {
            "registry_store_type": "seqrank.feature_repo.registry.WorkspaceRegistryStore",
            "path": f"{workspace.feast}/{REGISTRY}",
        },
        "online_store": online,
        "offline_store": {"type": "seqrank.feature_repo.offline.LogOfflineStore"},
        "entity_key_serialization_version": KEY_VERSION,
    }
