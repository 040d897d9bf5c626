"""Stores the HTML report of each retained version, and removes erased users from the reports."""

import re
from collections.abc import Collection

from seqrank.core.documents import digest
from seqrank.core.workspace import Workspace

# Users' text is escaped on the page, so it cannot hold these marks.
_CASE_STUDY = re.compile(rb"(?<=<!-- case study -->).*(?=<!-- end of case study -->)", re.DOTALL)
_ERASED = b"<section><h2>Case study</h2><p>It was removed when its user was erased.</p></section>"


def keep(workspace: Workspace, version: str, page: str, user_id: str | None) -> None:
    """Stores a version's report.

    Its case study shows one user's history without their id. A marker file named by a digest of the id lets
    `forget` find the report.
    """
    if user_id is not None:
        workspace.reports.write(f"{version}.{digest(user_id)}.user", b"")
    workspace.reports.write(file_of(version), page.encode())


def file_of(version: str) -> str:
    return f"{version}.html"


def forget(workspace: Workspace, user_ids: Collection[str]) -> int:
    """Cuts the case study out of each report that shows one of these users, and returns how many did."""
    reports, erased = workspace.reports, {f"{digest(user_id)}.user" for user_id in user_ids}
    markers = [name for name in reports.names() if name.partition(".")[2] in erased]
    for marker in markers:
        name = file_of(marker.partition(".")[0])
        if page := reports.read(name):
            reports.write(name, _CASE_STUDY.sub(_ERASED, page))
        reports.remove(marker)
    return len(markers)


def discard(workspace: Workspace, versions: Collection[str]) -> None:
    # Remove pages before their markers, so that no page is left that `forget` could not find.
    for name in sorted(workspace.reports.names(), key=lambda name: name.endswith(".user")):
        if name.partition(".")[0] in versions:
            workspace.reports.remove(name)
