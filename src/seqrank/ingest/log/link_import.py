"""Adds the logins that `POST /identify` has recorded to the log's table `links`."""

import pyarrow as pa

from seqrank.core.workspace.erased_users import ErasedUsers
from seqrank.ingest.log.delete_users import drop_erased
from seqrank.ingest.log.transaction import LogTransaction, write_partitions


def add_logins(transaction: LogTransaction, logins: pa.Table, source: str, erasures: ErasedUsers) -> None:
    """Records the first login of each visitor as each user. A repeat adds nothing."""
    db, logged = transaction.db, transaction.scan("links", transaction.manifest.partitions("links"))
    db.connection.register("given", logins)
    db.make(
        "logins",
        f"""FROM (
            SELECT visitor_id, user_id, epoch_ms(min(valid_from)) AS valid_from FROM given GROUP BY ALL
        ) new ANTI JOIN {logged} old
            ON old.visitor_id = new.visitor_id AND old.user_id = new.user_id
            AND old.valid_from <= new.valid_from""",
    )
    drop_erased(db, "logins", erasures, "links")
    if parts := write_partitions(db, transaction.into.staging, "links", "logins", {}):
        transaction.record("links", source, None, parts)
