"""Finds the other ids of the people whom `seqrank forget` erases, by following visitors' links."""

from collections.abc import Collection, Iterable
from typing import ClassVar, NamedTuple

import pyarrow as pa

from seqrank.core.documents import Document
from seqrank.core.journal.base import Row
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.feature_pointer import StoreLocation
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.duckdb_session import Session, session
from seqrank.ingest.visitor_links import logged_logins

# A user with more visitors may be a placeholder that many people share, so a visitor does not lead to them.
MAX_VISITORS_OF_A_PERSON = 1000
_LOGINS = pa.schema({"visitor_id": pa.string(), "user_id": pa.string()})


class UnfinishedErasure(Document):
    """The linked ids of an erasure in progress. It deletes the links, so a repeat could not find them."""

    FILE: ClassVar[str] = "erasing.json"

    ids: list[str] = []


class LinkedIds(NamedTuple):
    erased: list[str]  # besides those that were given
    spared: list[str]  # users whom a given visitor has signed in as, and who may be other people


def linked_ids(workspace: Workspace, stores: Iterable[StoreLocation], given: Collection[str]) -> LinkedIds:
    """Returns the ids to erase with the given ones, and keeps them in an `UnfinishedErasure`."""
    erasures, live = read_erasures(workspace), list[Row]()
    for store in stores:  # before the log, to which a run may be moving them
        with journal_of(workspace, store) as journal:
            live += (row for entry in journal.entries(0) if entry.kind == "links" for row in entry.rows)
    with session() as db:
        db.connection.register("live", pa.Table.from_pylist(live, _LOGINS))
        logged = logged_logins(workspace.log.load(Manifest) or Manifest(), workspace)
        db.make("logins", f"SELECT visitor_id, user_id FROM {logged} UNION FROM live")
        found, spared = _follow(db, [each for each in given if each not in erasures])
        # An earlier erasure may have deleted the login that showed a device to be shared, so it adds nobody.
        found |= {each for each in _follow(db, list(given))[0] if each in erasures}
    found |= {*(workspace.root.load(UnfinishedErasure) or UnfinishedErasure()).ids}
    if erased := sorted(found - {*given}):
        workspace.root.save(UnfinishedErasure(ids=erased))
    return LinkedIds(erased, sorted(spared - found - {*given}))


def _follow(db: Session, ids: list[str]) -> tuple[set[str], set[str]]:
    """Returns the ids that belong to the same people as these, and the users that may or may not.

    A visitor leads to its only user, and a user to all of their visitors. Those lead no further.
    """
    db.connection.register("given", pa.table({"id": pa.array(ids, pa.string())}))
    db.make(
        "reached",
        f"""SELECT user_id, count(*) OVER (PARTITION BY visitor_id) = 1
                AND visitors <= {MAX_VISITORS_OF_A_PERSON} AS is_same_person
        FROM logins JOIN (SELECT user_id, count(*) AS visitors FROM logins GROUP BY 1) USING (user_id)
        WHERE visitor_id IN (FROM given)""",
    )
    same = "SELECT user_id FROM reached WHERE is_same_person"
    visitors = f"SELECT visitor_id FROM logins WHERE user_id IN (FROM given UNION {same})"
    found, unsure = map(db.rows, (f"{same} UNION {visitors}", "SELECT user_id FROM reached"))
    return {each for (each,) in found}, {each for (each,) in unsure}
