"""Reserves a little disk space, to be freed when the disk is full: SQLite needs some even to read."""

import os
import shutil

from seqrank.core.workspace import Workspace

FILE, BYTES = ".reserve", 256 << 10
LEAST_FREE = 4 * BYTES


def reserve_space(workspace: Workspace) -> None:
    if not workspace.journal.exists(FILE):
        workspace.journal.write(FILE, os.urandom(BYTES))  # zeros may take no space


def disk_is_full(workspace: Workspace) -> bool:
    return workspace.root.is_local and shutil.disk_usage(workspace.root.path).free < LEAST_FREE


def release_if_full(workspace: Workspace) -> None:
    if disk_is_full(workspace):
        workspace.journal.remove(FILE)
