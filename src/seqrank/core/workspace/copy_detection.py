"""Detects a copied workspace, which must not write to the original's keys in Redis."""

from pathlib import Path
from typing import ClassVar, Self

from seqrank.core.documents import Document, Record
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import StoreLocation


class Location(Record):
    url: str
    inode: int | None  # of a local folder: it stays when the folder is renamed, or mounted elsewhere

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        root = workspace.root
        return cls(url=root.url, inode=Path(root.path).stat().st_ino if root.is_local else None)


class KnownLocations(Document):
    FILE: ClassVar[str] = "homes.json"

    places: dict[str, Location] = {}  # where the workspace was when it last published, by Feast project


def is_copy(workspace: Workspace, store: StoreLocation) -> bool:
    """Returns whether the store belongs to a workspace that this one was copied from."""
    homes = workspace.feast.load(KnownLocations) if store.redis else None
    if homes is None or (home := homes.places.get(store.project)) is None:
        return False
    here = Location.of(workspace)
    return home.url != here.url and (here.inode is None or home.inode != here.inode)


def claim_store(workspace: Workspace, store: StoreLocation) -> None:
    """Records that this workspace, at its present location, owns the store."""
    if store.redis:
        homes = workspace.feast.load(KnownLocations) or KnownLocations()
        homes.places[store.project] = Location.of(workspace)
        workspace.feast.save(homes)
