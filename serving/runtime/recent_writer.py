"""Pushes live events from the journal to Feast's `recent` view.

Every worker runs this thread, and only the one that holds the journal's lease writes.
"""

import threading
from collections.abc import Callable

from seqrank.core.journal.base import Journal, Lease
from seqrank.core.progress import log
from seqrank.core.workspace import Workspace
from seqrank.feature_repo.publishing.push_recent import push_events
from seqrank.feature_repo.store.client import open_store
from seqrank.serving.runtime.circuit_breaker import SOCKET_SECONDS
from seqrank.serving.runtime.model_loader import LoadedFeatures, describe

# Workers keep events in memory until they are pushed, so the writer can wait for a larger batch.
PAUSE_SECONDS = 0.5
ROWS_AT_ONCE = 2000


class RecentWriter(threading.Thread):
    def __init__(self, workspace: Workspace, features: Callable[[], LoadedFeatures | None]) -> None:
        super().__init__(name="writer", daemon=True)
        self._workspace, self._features, self._stopping = workspace, features, threading.Event()
        self.writing: LoadedFeatures | None = None  # while it holds the lease

    def stop(self) -> None:
        self._stopping.set()
        self.join(2 * SOCKET_SECONDS)

    def run(self) -> None:
        failing = False
        while not self._stopping.wait(PAUSE_SECONDS):
            if (features := self._features()) and features.journal and not features.store_is_borrowed:
                lease = features.journal.lease()
                try:
                    self._write(features, features.journal, lease)
                    failing = False
                except Exception as error:  # nothing is lost: the pushed offset has not moved
                    if not failing:
                        log.warning("The writer will try again: %s", describe(error))
                    failing = True
                finally:
                    self.writing = None
                    lease.release()

    def _write(self, features: LoadedFeatures, journal: Journal, lease: Lease) -> None:
        """Pushes new entries for as long as it holds the lease and the worker serves these features."""
        if not lease.hold():
            return
        self.writing, published = features, features.consumer.published
        feast = open_store(self._workspace, published.store, SOCKET_SECONDS)
        while self._features() is features and lease.hold():
            entries, rows = [], 0
            for entry in journal.entries(max(journal.pushed_offset(), published.journal_offset)):
                entries.append(entry._replace(rows=features.consumer.without_erased(entry.rows)))
                if (rows := rows + len(entry.rows)) >= ROWS_AT_ONCE:
                    break
            if entries:
                push_events(feast, published, entries)
                journal.mark_pushed(entries[-1].offset)
            if self._stopping.wait(0 if rows >= ROWS_AT_ONCE else PAUSE_SECONDS):
                return
