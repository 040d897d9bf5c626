"""Taking users out of what was published. Feast cannot delete an entity, so this goes by its formats."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from seqrank.core.documents import digest
from seqrank.core.erasures import Erasures
from seqrank.core.journals import PATIENCE
from seqrank.core.published import Store, read_published
from seqrank.core.redis_address import RedisAddress
from seqrank.core.sqlite import shred
from seqrank.core.workspace import Workspace
from seqrank.feature_repo.materialize import strike_off
from seqrank.feature_repo.online import redis_key, user_key
from seqrank.feature_repo.publication import inventories, keep_named, store_folder
from seqrank.feature_repo.store import ONLINE, open_store
from seqrank.feature_repo.views import Definitions
from seqrank.features import arrays
from seqrank.features.seam import Seam, Terms


def stores_of(workspace: Workspace) -> list[Store]:
    """A move to Redis leaves SQLite's files behind, and one that was killed leaves two stores in use."""
    named = [each.store for each in (read_published(workspace), workspace.feast.load(Definitions)) if each]
    named += [Store()] if workspace.root.is_local and workspace.feast.exists(ONLINE) else []
    return list({store.project: store for store in named}.values())


def erase_from_seam(workspace: Workspace, erasures: Erasures) -> None:
    """The pointer moves, so running workers load everything again, and leave the erased users out."""
    if (published := read_published(workspace)) is None:
        return
    folder = (workspace.features / published.seam).local()
    seam = arrays.load(Seam, folder)

    def without(rows: pa.Table) -> pa.Table:
        erased = [each for each in rows["user_id"].unique().to_pylist() if each in erasures]
        return rows.filter(pc.invert(pc.is_in(rows["user_id"], pa.array(erased, pa.string()))))

    kept = replace(
        seam, last_impressions=without(seam.last_impressions), last_clicks=without(seam.last_clicks)
    )
    published.seam = f"seam-{digest(published.seam, erasures)}"
    store_folder(workspace.features / published.seam, Terms.load(folder), lambda: kept)
    workspace.features.save(published)
    keep_named(workspace, published)


def erase_online(workspace: Workspace, store: Store, user_ids: Sequence[str]) -> None:
    """From every view that is keyed by the user alone, whoever defined it."""
    if store.redis:
        with RedisAddress.resolve(store.redis).connect(PATIENCE) as redis:
            redis.delete(*(redis_key(store.project, each) for each in user_ids))
        return
    with closing(sqlite3.connect(workspace.feast.local(ONLINE), PATIENCE, isolation_level=None)) as db:
        keyed = "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE c.name = 'entity_key'"
        for (table,) in db.execute(keyed).fetchall():
            name = table.replace('"', '""')
            db.executemany(f'DELETE FROM "{name}" WHERE entity_key = ?', zip(map(user_key, user_ids)))
        shred(db)


def erase_from_inventories(workspace: Workspace, user_ids: Sequence[str]) -> None:
    if definitions := workspace.feast.load(Definitions):
        feast, folder = open_store(workspace, definitions.store, overwrite=True), inventories(workspace)
        for name in folder.names():
            if not name.startswith("item_counters_"):
                strike_off(feast, folder, name, user_ids)
