"""Removes erased users from everything that a run published.

Feast has no call that deletes an entity, so this deletes rows from SQLite and Redis by their entity keys.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.documents import digest
from seqrank.core.journal.factory import STORE_TIMEOUT
from seqrank.core.schema import user_key as key_of_user
from seqrank.core.storage.folder import Folder
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.storage.sqlite_vacuum import vacuum
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.copy_detection import is_copy
from seqrank.core.workspace.erased_users import ErasedUsers
from seqrank.core.workspace.feature_pointer import FeaturePointer, StoreLocation, read_published
from seqrank.feature_repo.publishing.materialize import indexed_ids, remove_from_index
from seqrank.feature_repo.publishing.publisher import remove_unused_features, row_index_folder, store_folder
from seqrank.feature_repo.publishing.store_migration import StoreMigration
from seqrank.feature_repo.store.client import ONLINE, open_store
from seqrank.feature_repo.store.online_io import redis_key, user_key
from seqrank.feature_repo.views import Definitions
from seqrank.features.online.item_snapshot import ItemStateInfo, open_state
from seqrank.features.online.stream_bootstrap import load_bootstrap


def stores_of(workspace: Workspace) -> list[StoreLocation]:
    """Returns every store that may hold this workspace's rows.

    A move to Redis leaves SQLite's files behind, and an unfinished move has two stores in use.
    """
    named = [each.store for each in (read_published(workspace), workspace.feast.load(Definitions)) if each]
    named += [StoreLocation()] if workspace.root.is_local and workspace.feast.exists(ONLINE) else []
    named += [move.former] if (move := workspace.feast.load(StoreMigration)) else []
    return list({digest(store): store for store in named if not is_copy(workspace, store)}.values())


def erase_from_bootstrap(workspace: Workspace, erasures: ErasedUsers, user_ids: Sequence[str]) -> None:
    """Publishes the bootstrap and the item states without these users. Running workers then reload."""
    if (stored := workspace.features.read(FeaturePointer.FILE)) is None:
        return
    published = FeaturePointer.parse(stored, f"{workspace.features}/{FeaturePointer.FILE}")
    folder = (workspace.features / published.bootstrap).local()
    rules, bootstrap = load_bootstrap(folder, published.watermark)
    keys = np.array([key_of_user(each) for each in user_ids], np.int64)

    def without(rows: pa.Table) -> pa.Table:
        erased = [each for each in rows["user_id"].unique().to_pylist() if each in erasures]
        return rows.filter(pc.invert(pc.is_in(rows["user_id"], pa.array(erased, pa.string()))))

    kept = replace(
        bootstrap,
        last_impressions=without(bootstrap.last_impressions),
        last_clicks=without(bootstrap.last_clicks),
        activity=bootstrap.activity.without(keys),
        exposures=bootstrap.exposures.without(keys),
        seen=bootstrap.seen.without(keys),
        links=bootstrap.links.without(keys, erasures),
    )
    published.bootstrap = f"bootstrap-{digest(published.bootstrap, erasures)}"
    store_folder(workspace.features / published.bootstrap, rules, lambda: kept)
    for version, name in published.states.items():
        spec, state = open_state(workspace, published, version)
        if len(state.similarity.tastes.find(keys)[0]):
            similarity = replace(state.similarity, tastes=state.similarity.tastes.without(keys))
            published.states[version] = name = f"state-{digest(name, erasures)}"
            build = partial(replace, state, similarity=similarity)
            store_folder(workspace.features / name, ItemStateInfo(spec=spec), build)
    workspace.features.swap(FeaturePointer.FILE, stored, published.dump())  # a run may be publishing
    remove_unused_features(workspace, published)


def erase_online(workspace: Workspace, store: StoreLocation, user_ids: Sequence[str]) -> None:
    """Deletes these users from every view that is keyed by the user alone, other teams' views included."""
    if store.redis:
        with RedisAddress.resolve(store.redis).connect(STORE_TIMEOUT) as redis:
            redis.delete(*(redis_key(store.project, each) for each in user_ids))
        return
    with closing(
        sqlite3.connect(workspace.feast.local(ONLINE), timeout=STORE_TIMEOUT, isolation_level=None)
    ) as db:
        keyed = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'entity_key'"
        for (table,) in db.execute(keyed).fetchall():
            name = table.replace('"', '""')
            db.executemany(f'DELETE FROM "{name}" WHERE entity_key = ?', zip(map(user_key, user_ids)))
        vacuum(db)


def republished_erased_users(workspace: Workspace, erasures: ErasedUsers) -> list[str]:
    """Returns the ids of erased users whom a run has written to the online store again."""
    folder = row_index_folder(workspace)
    return sorted(
        {each for name in _user_indexes(folder) for each in indexed_ids(folder, name) if each in erasures}
    )


def erase_from_row_indexes(workspace: Workspace, user_ids: Sequence[str]) -> None:
    if (definitions := workspace.feast.load(Definitions)) and not is_copy(workspace, definitions.store):
        feast, folder = open_store(workspace, definitions.store, overwrite=True), row_index_folder(workspace)
        for name in _user_indexes(folder):
            remove_from_index(feast, folder, name, user_ids)


def _user_indexes(indexes: Folder) -> list[str]:
    return [name for name in indexes.names() if not name.startswith("item_counters_")]
