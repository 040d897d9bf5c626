"""A worker's part in making sure that no acknowledged row vanishes unreported."""

from seqrank.core.journal.backup import JournalBackup, JournalLoss
from seqrank.core.journal.base import Journal
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import FeaturePointer, StoreLocation

CHECK_SECONDS = 2


class LossDetector:
    """The first entry since a run is noted before its answer leaves, and later ones with the next check.

    So an emptied store is always noticed, and one that lost its last writes unless this worker died with it.
    Only `acknowledged` is quick: the other methods belong in a thread.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.backup = JournalBackup(workspace)
        self.loss: JournalLoss | None = None
        self._noted: list[tuple[StoreLocation, int]] = []
        self._newest: tuple[StoreLocation, int] | None = None

    def acknowledged(self, published: FeaturePointer, offset: int) -> bool:
        """Returns whether the entry should be noted at once."""
        self._newest = published.store, offset
        return not any(
            each[0] == published.store and each[1] > published.journal_offset for each in self._noted
        )

    def note(self, store: StoreLocation, offset: int) -> None:
        self.backup.note(store, offset)
        self._noted.append((store, offset))

    def check(self, journal: Journal, published: FeaturePointer) -> None:
        if (newest := self._newest) and newest not in self._noted:
            self.note(*newest)
        outdated = self._noted[:-1]
        self.loss = self.backup.record_loss(journal, published)
        for each in outdated:
            self.backup.drop_note(*each)
            self._noted.remove(each)
