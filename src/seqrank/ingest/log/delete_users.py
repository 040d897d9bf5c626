"""Removes erased users from the log, and from all data that arrives later."""

from collections import Counter
from functools import partial

import pyarrow as pa

from seqrank.core.errors import ConflictError
from seqrank.core.schema import OF_USERS, StoredTable, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import ErasedUsers, read_erasures
from seqrank.core.workspace.manifest import Manifest
from seqrank.features.encoding.words import word_lists
from seqrank.ingest.duckdb_session import Session, literal, quoted, session, view_log
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.transaction import LogTransaction, open_transaction

ERASED_MEANWHILE = (
    "Users were erased during this run, so it must not go on. They stay erased: start it again."
)
_WITH_IDS: tuple[StoredTable, ...] = (*OF_USERS, "links")


def erase(workspace: Workspace) -> dict[Table, int]:
    """Removes the erased users' rows, and returns how many left each table. It is safe to repeat.

    All staged and rejected files are deleted, since an unreadable line could be anyone's.
    """
    for folder in (workspace.staging, workspace.rejected):
        for name in folder.names():
            folder.remove(name)
    if (base := workspace.log.load(Manifest)) is None:
        return dict.fromkeys(OF_USERS, 0)
    with open_transaction(base, workspace, workspace, None) as transaction:
        removed = remove_erased_users(transaction, read_erasures(workspace))
        commit(workspace, transaction.finish())
    return {table: removed[table] for table in OF_USERS}


def require_no_erasure_since(manifest: Manifest, workspace: Workspace) -> None:
    if manifest.erasures != len(read_erasures(workspace).users):
        raise ConflictError(ERASED_MEANWHILE)


def shared_values(
    workspace: Workspace, erasures: ErasedUsers, name: str, values: list[str], least: int
) -> set[str]:
    """Returns those of a field's values that identify no erased user. `name` is like `user.city`.

    Some other user must hold the value, and at least `least` others if an erased user does.
    """
    owner, _, field = name.partition(".")
    table: Table = "users" if owner == "user" else "impressions"
    manifest = workspace.log.load(Manifest) or Manifest()
    if (kind := manifest.fields(table).get(field)) not in ("categorical", "multi", "text"):
        return set()
    with session() as db:
        view_log(db, manifest, workspace)
        db.connection.register("asked", pa.table({"value": pa.array(values, pa.string())}))
        value = f"unnest({quoted(field)})" if kind == "multi" else quoted(field)
        pairs = f"SELECT user_id, {value} AS value FROM {table}"
        if kind == "text":
            texts = db.table(f"SELECT DISTINCT * FROM ({pairs}) WHERE value IS NOT NULL")
            words = word_lists(texts["value"].combine_chunks())
            db.connection.register("words", pa.table({"user_id": texts["user_id"], "words": words}))
            pairs = "SELECT user_id, unnest(words)::VARCHAR AS value FROM words"
        db.make("held", f"SELECT DISTINCT * FROM ({pairs}) WHERE value IN (FROM asked)")
        erased = _are_erased(erasures, "held", db)
        shared = db.rows(f"""
            SELECT value FROM (SELECT value, {erased} AS erased FROM held) GROUP BY value
            HAVING NOT bool_or(erased) OR count(*) FILTER (NOT erased) >= {least}""")
    return {value for (value,) in shared}


def remove_erased_users(transaction: LogTransaction, erasures: ErasedUsers) -> Counter[StoredTable]:
    """Removes the erased users' rows, if anyone was erased since the manifest was written."""
    manifest, removed = transaction.manifest, Counter[StoredTable]()
    if manifest.erasures != len(erasures.users):
        for table in _WITH_IDS:
            to_remove = partial(_are_erased, erasures, "stored", table=table)
            own = (delivery for delivery in manifest.deliveries if delivery.table == table)
            removed[table] = transaction.remove_rows(
                [(each, part, to_remove) for each in own for part in each.partitions]
            )
        # Start a new batch, or validation would check the remains of the last one again.
        manifest.erasures, manifest.parent, manifest.batch = len(erasures.users), None, transaction.batch
    return removed


def drop_erased(db: Session, rows: str, erasures: ErasedUsers, table: StoredTable = "users") -> int:
    """Deletes the erased users' rows from a DuckDB table with the ids of `table`, and returns how many."""
    if not erasures.users:
        return 0
    return db.value(f"DELETE FROM {rows} WHERE {_are_erased(erasures, rows, db, table)}")


def _are_erased(erasures: ErasedUsers, rows: str, db: Session, table: StoredTable = "users") -> str:
    columns = ["user_id", "visitor_id"] if table == "links" else ["user_id"]
    db.connection.register("erasures", pa.table({"hash": list(erasures.users)}))
    present = " UNION ".join(f"SELECT DISTINCT {name} AS user_id FROM {rows}" for name in columns)
    db.make(
        "erased", f"FROM ({present}) WHERE sha256({literal(erasures.salt)} || user_id) IN (FROM erasures)"
    )
    return " OR ".join(f"{name} IN (FROM erased)" for name in columns)
