"""Builds the SQL by which a user reads the rows of the anonymous visitors that signed in as them.

The log's table `links` has a row for each pair of a visitor and a user. features/online/visitor_links.py has
the same rules for the service.
"""

from seqrank.core.schema import ARRIVAL, Table
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest, files
from seqrank.ingest.duckdb_session import scan
from seqrank.ingest.event_keys import EVENT_KEY


def logged_logins(manifest: Manifest, workspace: Workspace, into: Workspace | None = None) -> str:
    """Returns SQL for the table `links`."""
    return scan("links", {}, files(workspace, manifest, "links", into))


def resolved_links(logins: str) -> str:
    """Returns SQL for each visitor's first `user_id`, `since` when, and whether it `is_shared`."""
    return f"""(
        SELECT visitor_id, arg_min(login.user_id, (valid_from, login.user_id)) AS user_id,
            min(valid_from) AS since, min(login.user_id) < max(login.user_id) AS is_shared
        FROM {logins} login GROUP BY visitor_id)"""


def linked_rows(table: Table, rows: str, logins: str) -> str:
    """Returns SQL for a copy of each linked visitor's rows, under the user's id.

    A copy arrives no earlier than its link was made, so an earlier request does not see it.
    """
    copies = f"""(
        SELECT own.* REPLACE (link.user_id AS user_id, greatest(own.{ARRIVAL}, link.since) AS {ARRIVAL})
        FROM {rows} own JOIN {resolved_links(logins)} link ON own.user_id = link.visitor_id
        WHERE NOT link.is_shared OR own.timestamp <= link.since)"""
    return f"(SELECT * REPLACE ({EVENT_KEY} AS key) FROM {copies})" if table == "events" else copies


def with_linked(own: str, linked: str) -> str:
    """Returns SQL for users' own rows and the copies that add to them. `_linked` marks the copies."""
    return f"""(
        SELECT *, false AS _linked FROM {own}
        UNION ALL BY NAME
        SELECT *, true AS _linked FROM (FROM {linked} copies ANTI JOIN {own} held USING (user_id, key))
        QUALIFY row_number() OVER (PARTITION BY user_id, key ORDER BY {ARRIVAL}, timestamp) = 1)"""
