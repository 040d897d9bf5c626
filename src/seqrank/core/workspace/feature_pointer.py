"""The pointer that says which features are being served."""

from typing import Annotated, ClassVar

from seqrank.core.documents import Document, Record, stored_as
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace


class StoreLocation(Record):
    """Where the online features and the journal are."""

    redis: str | None = None  # a URL without its password; None is SQLite, inside the workspace
    project: str = "seqrank"  # Feast's project, which is also part of every Redis key


class FeaturePointer(Document):
    """Names the published features. A run writes it last, once everything that it names is in place."""

    FILE: ClassVar[str] = "published.json"

    fingerprint: str  # of the manifest
    watermark: int  # the time of the newest event
    journal_offset: int  # entries up to here are part of what was published
    store: StoreLocation
    definitions: str  # a digest of Feast's definitions
    history: int  # the longest that any retained model reads
    exposures: int = 0  # the most of a user's exposures that any of them reads
    exposure_context: tuple[str, ...] = ()  # the fields that are kept with each
    states: dict[str, str]  # the folder of each version of the item state, under `workspace.features`
    bootstrap: Annotated[str, stored_as("seam")]  # the folder of the `StreamBootstrap`


def read_published(workspace: Workspace) -> FeaturePointer | None:
    return workspace.features.load(FeaturePointer)


def require_published(workspace: Workspace) -> FeaturePointer:
    if (published := read_published(workspace)) is None:
        raise InputError(f"No run has published to {workspace} yet. Start one with `seqrank run`.")
    return published
