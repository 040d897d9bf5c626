"""Which user each anonymous visitor has signed in as, and how the visitor's rows join that user's.

Rows stay under the visitor's id, and the user reads them. A link always leads from a visitor to a user, and a
visitor has one user. So links form no chains, and no user reads another user's rows.

ingest/visitor_links.py has the same rules in SQL, which a property test checks.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqrank.core.clock import MAX_TIME
from seqrank.core.journal.base import Row
from seqrank.core.schema import SESSION_PREFIX, event_key, user_key
from seqrank.core.workspace.erased_users import ErasedUsers
from seqrank.features.data.arrays import Array
from seqrank.features.online.user_features import UserEvent, UserFeatures

# How many visitors a request reads for its user. The next run adds the rows of any others.
MAX_LIVE_VISITORS = 10


class Link(NamedTuple):
    """From `since` on, the user has the visitor's rows that are earlier than `until`."""

    visitor_id: str
    user_id: str
    since: int  # the visitor's first login
    is_shared: bool = False  # whether anyone else has signed in with the same anonymous id

    @property
    def until(self) -> int:
        """On a shared device, a row after the first login may be anyone's."""
        return self.since + 1 if self.is_shared else MAX_TIME

    def with_login(self, user_id: str, time: int) -> Link:
        """Returns the link after one more login. Their order does not matter, and neither do repeats."""
        since, first = min((self.since, self.user_id), (time, user_id))
        return Link(self.visitor_id, first, since, self.is_shared or user_id != self.user_id)

    def merge(self, user: UserFeatures, visitor: UserFeatures) -> UserFeatures:
        """Returns the user's features with the visitor's events and exposures added."""
        events, shown = (rows.before(self.until).events() for rows in (visitor.history, visitor.exposures))
        return user.merged({"events": list(map(self._as_users, events)), "impressions": shown})

    def _as_users(self, event: UserEvent) -> UserEvent:
        """Gives an event the key that the user's own copy would have, so that the two count once."""
        content = event.item_id, event.behavior, event.time
        has_own_id = event.key != event_key(self.visitor_id, *content)
        return event if has_own_id else event._replace(key=event_key(self.user_id, *content))


@dataclass(frozen=True)
class PublishedLinks:
    """The log's links, sorted by visitor. Workers map them into memory, and share the pages."""

    visitor: Array  # `user_key` of the visitor's id
    users: pa.Table  # one column, "id"
    since: Array
    is_shared: Array

    @classmethod
    def none(cls) -> Self:
        empty = np.zeros(0, np.int64)
        return cls(empty, pa.table({"id": pa.array([], pa.string())}), empty, empty > 0)

    def get(self, visitor_id: str) -> Link | None:
        row = int(self.visitor.searchsorted(key := user_key(visitor_id)))
        if row == len(self.visitor) or self.visitor[row] != key:
            return None
        return Link(visitor_id, self.users[0][row].as_py(), int(self.since[row]), bool(self.is_shared[row]))

    def without(self, visitors: Array, erasures: ErasedUsers) -> PublishedLinks:
        """Returns the links without those of the visitors with these keys, and those of erased users."""
        erased = np.array([each in erasures for each in self.users[0].to_pylist()], bool)
        kept = ~(erased | np.isin(self.visitor, visitors))
        return PublishedLinks(
            self.visitor[kept], self.users.filter(kept), self.since[kept], self.is_shared[kept]
        )


class VisitorLinks:
    """The published links, and those of the journal.

    A user's published history already has the rows of their visitors. So a request reads a visitor only if
    the link, or one of the visitor's rows, came after the last run.
    """

    def __init__(self, published: PublishedLinks) -> None:
        self._published, self._changed = published, dict[str, Link]()
        self._live: dict[str, list[str]] = {}  # by user, the visitors to read, most recently active last

    def get(self, visitor_id: str) -> Link | None:
        return self._changed.get(visitor_id) or self._published.get(visitor_id)

    def after(self, login: Row) -> Link:
        """Returns what a visitor's link is after this login, without recording it."""
        first = Link(login["visitor_id"], login["user_id"], login["valid_from"])
        return (self.get(first.visitor_id) or first).with_login(first.user_id, first.since)

    def add(self, logins: Iterable[Row]) -> None:
        for login in logins:
            if (link := self.after(login)) != self.get(link.visitor_id):
                self._changed[link.visitor_id] = link
                self._mark_live(link)

    def touch(self, rows: Iterable[Row]) -> None:
        """Notes the linked visitors that have any of these live events or impressions."""
        for row in rows:
            link = row["user_id"].startswith(SESSION_PREFIX) and self.get(row["user_id"])
            if link and row["timestamp"] < link.until:
                self._mark_live(link)

    def live(self, user_id: str) -> list[Link]:
        """Returns the links whose visitors may have rows that the user's stored features lack."""
        links = map(self.get, self._live.get(user_id, ()))
        return [link for link in links if link and link.user_id == user_id]

    @property
    def live_users(self) -> list[str]:
        return list(self._live)

    def _mark_live(self, link: Link) -> None:
        others = [each for each in self._live.get(link.user_id, ()) if each != link.visitor_id]
        self._live[link.user_id] = [*others, link.visitor_id][-MAX_LIVE_VISITORS:]
