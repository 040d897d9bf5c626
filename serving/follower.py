"""A publication in a worker's memory, kept up to date with the journal."""

import threading
from collections.abc import Sequence

from seqrank.core.clock import DAWN
from seqrank.core.erasures import read_erasures
from seqrank.core.journal import Entry, Row
from seqrank.core.published import Published
from seqrank.core.schema import COLUMNS, SEPARATOR, Table
from seqrank.core.workspace import Workspace
from seqrank.features import arrays
from seqrank.features.clicks import Attributor
from seqrank.features.live import LiveItems
from seqrank.features.repeats import Seen
from seqrank.features.seam import Seam, Terms
from seqrank.features.state import open_state
from seqrank.features.user import Event


class Follower:
    """Once it serves, only the event loop changes it, under `lock`, which other threads take to read it."""

    def __init__(self, workspace: Workspace, published: Published) -> None:
        self.published, self.lock = published, threading.Lock()
        folder = (workspace.features / published.seam).local()
        self.terms, seam = Terms.load(folder), arrays.load(Seam, folder)
        self.items = LiveItems([open_state(workspace, published, version) for version in published.states])
        self.erasures = read_erasures(workspace)
        self.unavailable = set(self.terms.unavailable)
        self.offset, self.backlog = published.journal_offset, 0
        self._seen = Seen(seam.events)
        # No reference back to self, so that a replaced follower is freed at once.
        self._exposures = exposures = list[tuple[str, int, int, int]]()
        self._clicks = Attributor(self.terms, seam, lambda *counted: exposures.append(counted))
        # Events that the writer may not have folded into the store yet: so freshness never waits on it.
        self._unfolded: dict[str, dict[int, tuple[int, Event]]] = {}  # by user and key, with the offset
        self._folded = 0

    def admitted(self, rows: list[Row]) -> list[Row]:
        return (
            [row for row in rows if row.get("user_id") not in self.erasures] if self.erasures.users else rows
        )

    def unfolded(self, user_id: str) -> list[Event]:
        return [event for _, event in self._unfolded.get(user_id, {}).values()]

    def forget_folded(self, offset: int) -> None:
        self._folded = offset
        kept = (
            (user, {key: each for key, each in held.items() if each[0] > offset})
            for user, held in self._unfolded.items()
        )
        self._unfolded = {user: held for user, held in kept if held}

    def apply(self, entries: Sequence[Entry]) -> None:
        """Entries that it has had are skipped, so several reads may overlap."""
        if not entries or entries[-1].offset <= self.offset:
            return
        with self.lock:
            events: list[Row] = []
            for entry in entries:
                if entry.offset > self.offset:
                    self.offset, self.backlog = entry.offset, self.backlog + len(entry.rows)
                    for row in self.admitted(entry.rows):
                        self._take(entry, row, events)
            if events:
                self.items.count_events(events)
            if self._exposures:
                self.items.count_exposures(self._exposures)
                self._exposures.clear()

    def _take(self, entry: Entry, row: Row, events: list[Row]) -> None:
        item_id = row["item_id"]
        if entry.kind == "availability":
            (self.unavailable.discard if row["available"] else self.unavailable.add)(item_id)
        elif entry.kind == "items":
            self.items.describe(item_id, row["valid_from"], attributes_of(row, "items"))
        elif entry.kind == "impressions":
            self._clicks.impression(row)
        else:
            if entry.offset > self._folded:
                self._hold(entry.offset, row)
            if self._seen.add(row["key"], row["timestamp"]):
                events.append(row)
                self._clicks.event(row)
                if attributes := attributes_of(row, "events"):
                    since = DAWN if item_id.startswith(SEPARATOR) else row["timestamp"]
                    self.items.describe(item_id, since, attributes)

    def _hold(self, offset: int, row: Row) -> None:
        """Repeats too, as the writer does: they merge away when a history is read."""
        held, most = self._unfolded.setdefault(row["user_id"], {}), self.published.history
        held.setdefault(row["key"], (offset, Event.of(row)))
        if len(held) > 2 * most:
            for key in sorted(held, key=lambda key: (held[key][1].time, key))[:-most]:
                del held[key]


def events_of(user_id: str, entries: Sequence[Entry]) -> list[Event]:
    rows = (row for entry in entries if entry.kind == "events" for row in entry.rows)
    return [Event.of(row) for row in rows if row["user_id"] == user_id]


def attributes_of(row: Row, table: Table) -> Row:
    return {name: value for name, value in row.items() if name not in COLUMNS[table]}
