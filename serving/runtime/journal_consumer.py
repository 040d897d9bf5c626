"""Applies the journal's live rows to the published features in a worker's memory."""

import threading
from collections.abc import Sequence

from seqrank.core.clock import MIN_TIME
from seqrank.core.journal.base import JournalEntry, Row
from seqrank.core.schema import COLUMNS, SEPARATOR, Table, event_identity
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.feature_pointer import FeaturePointer
from seqrank.features.online.availability import Availability
from seqrank.features.online.catalogue import Catalogue
from seqrank.features.online.click_attribution import ClickAttributor, Exposure
from seqrank.features.online.item_snapshot import open_state
from seqrank.features.online.item_updates import LiveItems
from seqrank.features.online.live_sequences import PendingSequences
from seqrank.features.online.seen_items import SeenItems
from seqrank.features.online.seen_keys import SeenKeys
from seqrank.features.online.stream_bootstrap import load_bootstrap
from seqrank.features.online.visitor_links import VisitorLinks


class JournalConsumer:
    """The item counters, availability and recent user events, as of the journal entry at `offset`.

    While it is being served, only the event loop changes it, and holds `lock` to do so. Other threads take
    that lock to read it.
    """

    def __init__(self, workspace: Workspace, published: FeaturePointer) -> None:
        self.published, self.lock = published, threading.Lock()
        self.rules, bootstrap = load_bootstrap(
            (workspace.features / published.bootstrap).local(), published.watermark
        )
        states = [open_state(workspace, published, version) for version in published.states]
        self.items = LiveItems(states, self.rules.behaviors, (bootstrap.activity, bootstrap.exposures))
        self.availability = Availability(self.rules, bootstrap, self.items.ids)
        self.catalogue = Catalogue(self.items)
        self.seen_items = SeenItems(bootstrap.seen, self.rules.behaviors, self.items.ids)
        self.erasures = read_erasures(workspace)
        self.offset, self.backlog = published.journal_offset, 0
        self._seen = SeenKeys(bootstrap.events)
        self._exposures: list[Exposure] = []
        self._clicks = ClickAttributor(self.rules, bootstrap, self._exposures.append)
        self.pending = PendingSequences(published)
        self.links = VisitorLinks(bootstrap.links)

    def without_erased(self, rows: list[Row]) -> list[Row]:
        """Returns the rows that do not belong to an erased user."""
        return [row for row in rows if not self.erasures.named_in(row)] if self.erasures.users else rows

    def ids_of(self, user_id: str) -> list[str]:
        """Returns the ids under which `seen_items` has the user's events.

        That store has no times, so a shared device is left out. Its earlier events are in the user's history.
        """
        return [user_id, *(link.visitor_id for link in self.links.live(user_id) if not link.is_shared)]

    def apply(self, entries: Sequence[JournalEntry]) -> None:
        """Applies journal entries. Those already applied are skipped, so reads may overlap."""
        if not entries or entries[-1].offset <= self.offset:
            return
        with self.lock:
            touched, events, versions = list[Row](), list[Row](), list[tuple[str, int, Row]]()
            for offset, kind, given in entries:
                if offset <= self.offset:
                    continue
                self.offset, self.backlog, rows = (
                    offset,
                    self.backlog + len(given),
                    self.without_erased(given),
                )
                if kind == "availability":
                    self.availability.mark(offset, rows)
                elif kind == "items":
                    self.availability.add([row["item_id"] for row in rows])
                    versions += (
                        (row["item_id"], row["valid_from"], attributes_of(row, kind)) for row in rows
                    )
                elif kind == "links":
                    self.links.add(rows)
                elif kind == "impressions":
                    self.availability.touch(rows)
                    self.links.touch(rows)
                    for row in rows:
                        self.pending.add(kind, offset, row)
                        self._clicks.impression(row)
                else:
                    self.availability.touch(rows)
                    touched += rows
                    self.links.touch(rows)
                    events += (new := [row for row in rows if self._add_event(offset, row)])
                    versions += filter(None, map(_item_version, new))
            self._count(events, versions)
            self.seen_items.add(touched)

    def _add_event(self, offset: int, row: Row) -> bool:
        """Records an event for its user and for click attribution. Returns False for a duplicate."""
        self.pending.add("events", offset, row)
        own_id = None if self.rules.from_format_1 else row.get("event_id")
        if is_new := self._seen.add(event_identity(row["key"], row["user_id"], own_id), row["timestamp"]):
            self._clicks.event(row)
        return is_new

    def _count(self, events: list[Row], versions: list[tuple[str, int, Row]]) -> None:
        if versions:
            self.items.describe(versions)
        if events:
            self.items.count_events(events)
        self._clicks.count_slates()
        if self._exposures:
            self.items.count_exposures(self._exposures)
            self._exposures.clear()
        self._clicks.forget_before(self.items.watermark)


def _item_version(event: Row) -> tuple[str, int, Row] | None:
    """Returns the item attributes that an event carries, with the time from which they apply."""
    item_id, attributes = event["item_id"], attributes_of(event, "events")
    since = MIN_TIME if item_id.startswith(SEPARATOR) else event["timestamp"]
    return (item_id, since, attributes) if attributes else None


def attributes_of(row: Row, table: Table) -> Row:
    """Returns a row's values other than the table's fixed columns."""
    return {name: value for name, value in row.items() if name not in COLUMNS[table]}
