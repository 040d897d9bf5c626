"""The reports that a workspace keeps: one for each version that is retained."""

import re
from collections.abc import Collection

from seqrank.core.documents import digest
from seqrank.core.workspace import Workspace

# Users' text is escaped on the page, so it cannot hold these marks.
_CASE_STUDY = re.compile(rb"(?<=<!-- case study -->).*(?=<!-- end of case study -->)", re.DOTALL)
_ERASED = b"<section><h2>Case study</h2><p>It was removed when its user was erased.</p></section>"


def keep(workspace: Workspace, version: str, page: str, user_id: str | None) -> None:
    """The page shows that user's history without naming them. A note beside it does, for `forget`."""
    if user_id is not None:
        workspace.reports.write(f"{version}.{digest(user_id)}.user", b"")
    workspace.reports.write(file_of(version), page.encode())


def file_of(version: str) -> str:
    return f"{version}.html"


def forget(workspace: Workspace, user_ids: Collection[str]) -> int:
    """Cuts the case study out of each report that shows one of these users, and returns how many did."""
    reports, erased = workspace.reports, {f"{digest(user_id)}.user" for user_id in user_ids}
    notes = [name for name in reports.names() if name.partition(".")[2] in erased]
    for note in notes:
        name = file_of(note.partition(".")[0])
        if page := reports.read(name):
            reports.write(name, _CASE_STUDY.sub(_ERASED, page))
        reports.remove(note)
    return len(notes)


def discard(workspace: Workspace, versions: Collection[str]) -> None:
    # Pages go before their notes, so that none is left that `forget` could not find.
    for name in sorted(workspace.reports.names(), key=lambda name: name.endswith(".user")):
        if name.partition(".")[0] in versions:
            workspace.reports.remove(name)
