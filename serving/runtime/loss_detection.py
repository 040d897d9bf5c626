"""Detects that the journal has lost rows which this worker acknowledged."""

from seqrank.core.journal.backup import JournalBackup, JournalLoss
from seqrank.core.journal.base import Journal
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import FeaturePointer, StoreLocation

CHECK_SECONDS = 2


class LossDetector:
    """Records acknowledged offsets in the workspace, and checks that the journal still has them.

    The first entry after a run is recorded before it is acknowledged. Later ones are recorded at the next
    check. So an emptied store is always detected. A store that lost only its last writes is detected unless
    this worker died at the same time.

    All methods except `acknowledged` block, and belong in a thread.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.backup = JournalBackup(workspace)
        self.loss: JournalLoss | None = None
        self._noted: list[tuple[StoreLocation, int]] = []
        self._newest: tuple[StoreLocation, int] | None = None

    def acknowledged(self, published: FeaturePointer, offset: int) -> bool:
        """Remembers the newest entry. Returns whether the caller should `note` it at once."""
        self._newest = published.store, offset
        return not any(
            each[0] == published.store and each[1] > published.journal_offset for each in self._noted
        )

    def note(self, store: StoreLocation, offset: int) -> None:
        """Records an acknowledged offset in the workspace."""
        self.backup.note(store, offset)
        self._noted.append((store, offset))

    def check(self, journal: Journal, published: FeaturePointer) -> None:
        """Records the newest offset, and sets `loss` if the journal lacks a recorded one."""
        if (newest := self._newest) and newest not in self._noted:
            self.note(*newest)
        outdated = self._noted[:-1]
        self.loss = self.backup.record_loss(journal, published)
        for each in outdated:
            self.backup.drop_note(*each)
            self._noted.remove(each)
