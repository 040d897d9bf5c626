"""The permanent list of erased users. Rows with their ids are dropped wherever they arrive."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from seqrank.core import clock
from seqrank.core.documents import Document
from seqrank.core.workspace import Workspace


class ErasedUsers(Document):
    FILE: ClassVar[str] = "erasures.json"

    salt: str = ""
    users: dict[str, int] = {}  # when each was erased, by `hashed` id; it only ever grows

    def hashed(self, user_id: str) -> str:
        """Returns the salted hash of an id. In SQL it is `sha256(salt || user_id)`."""
        return hashlib.sha256((self.salt + user_id).encode()).hexdigest()

    def __contains__(self, user_id: str | None) -> bool:
        return bool(self.users) and user_id is not None and self.hashed(user_id) in self.users

    def named_in(self, row: Mapping[str, Any]) -> bool:
        """Returns whether a row of the journal has an erased id."""
        return row.get("user_id") in self or row.get("visitor_id") in self


def read_erasures(workspace: Workspace) -> ErasedUsers:
    return workspace.root.load(ErasedUsers) or ErasedUsers()


def record_erasures(workspace: Workspace, user_ids: Iterable[str]) -> ErasedUsers:
    root, now = workspace.root, clock.now()
    stored = root.read(ErasedUsers.FILE)
    known = (
        ErasedUsers.parse(stored, f"{root}/{ErasedUsers.FILE}")
        if stored
        else ErasedUsers(salt=secrets.token_hex(16))
    )
    known.users |= {hashed: now for hashed in map(known.hashed, user_ids) if hashed not in known.users}
    root.swap(ErasedUsers.FILE, stored, known.dump())
    return known
