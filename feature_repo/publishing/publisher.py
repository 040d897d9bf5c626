"""Publishes a log's features. A run can be killed at any stage and run again, as the pointer moves last."""

import sqlite3
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from feast import FeatureStore
from feast.errors import FeastObjectNotFoundException

from seqrank.core import clock, progress
from seqrank.core.code_digest import code_digest
from seqrank.core.config.data import DataConfig
from seqrank.core.documents import Document, digest
from seqrank.core.errors import SeqrankError
from seqrank.core.journal.backup import JournalBackup
from seqrank.core.journal.base import COUNTER_BITS
from seqrank.core.journal.factory import journal_of
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.copy_detection import claim_store
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.feature_pointer import FeaturePointer, read_published
from seqrank.core.workspace.manifest import Manifest
from seqrank.feature_repo.publishing import consistency_check
from seqrank.feature_repo.publishing.build_bootstrap import build_bootstrap, parsing_rules
from seqrank.feature_repo.publishing.materialize import materialize
from seqrank.feature_repo.publishing.store_migration import begin_move
from seqrank.feature_repo.publishing.view_rows import ViewRows, counter_rows, user_rows
from seqrank.feature_repo.store.client import apply, open_store, remove_unused_views
from seqrank.feature_repo.store.online_io import WHOLE_STORE, read_sync_marker, write_rows
from seqrank.feature_repo.views import SYNC_MARKER, CountersView, Definitions, LoggedView
from seqrank.features.contract import StateSpec
from seqrank.features.data import arrays
from seqrank.features.offline.sorted_log import SortedLog
from seqrank.features.online.item_snapshot import ItemState, ItemStateInfo, open_state
from seqrank.ingest.log.delete_users import require_no_erasure_since


def publish_features(
    workspace: Workspace, data: DataConfig, manifest: Manifest, log: SortedLog, definitions: Definitions
) -> FeaturePointer:
    """Loads the online store and the item state, and then points the service at them.

    The manifest must be committed, because Feast's offline store reads the log.
    """
    earlier, offset = read_published(workspace), int(manifest.journal_offset or 0)
    rules, inputs = parsing_rules(workspace, data, manifest), digest(manifest.fingerprint, code_digest())
    with journal_of(workspace, definitions.store) as journal:
        specs = [view.state for view in definitions.counters]
        shown = [service.exposures for service in definitions.services if service.exposures]
        published = FeaturePointer(
            fingerprint=manifest.fingerprint,
            watermark=log.extent.watermark,
            journal_offset=offset,
            store=definitions.store,
            definitions=digest(definitions, workspace.root.url),
            history=max(service.history.length for service in definitions.services),
            exposures=max((view.length for view in shown), default=0),
            exposure_context=tuple(sorted({name for view in shown for name in view.context})),
            states={spec.version: f"state-{digest(inputs, spec)}" for spec in specs},
            bootstrap=f"bootstrap-{digest(inputs, rules)}",
        )
        feast = open_store(workspace, definitions.store, overwrite=True)
        marker = _read_store_marker(feast)
        listed = {view.name for view in definitions.logged}
        if (
            published == earlier
            and marker == digest(published)
            and listed <= {*row_index_folder(workspace).names()}
        ):
            return published

        claim_store(workspace, definitions.store)
        apply(workspace, definitions, feast)
        if marker:
            _write_store_marker(feast, "changing")
        for service in definitions.services:
            if mismatch := consistency_check.offline_mismatch(feast, service, log):
                raise SeqrankError(
                    f"Feast's point-in-time answer differs from the training data: {mismatch}."
                )
        with progress.task("Publishing item state"):
            for spec in specs:
                folder = workspace.features / published.states[spec.version]
                store_folder(folder, ItemStateInfo(spec=spec), partial(_item_state, log, spec))
            store_folder(
                workspace.features / published.bootstrap,
                rules,
                partial(build_bootstrap, workspace, manifest, log, rules),
            )
        for view in definitions.logged:
            if isinstance(view, CountersView):
                rows = counter_rows(
                    view, log, open_state(workspace, published, view.state.version)[1].activity
                )
            else:
                rows = user_rows(view, log, clock.now())
            _load(feast, workspace, view, rows)
        if not marker:
            _write_store_marker(feast, "changing")
        if earlier:
            begin_move(workspace, earlier.store, definitions.store, journal, offset)
        require_no_erasure_since(manifest, workspace)
        workspace.features.save(published)

        journal.trim(offset)
        JournalBackup(workspace).trim(published)
        last_erasure = max(read_erasures(workspace).users.values(), default=0)
        if earlier and earlier.journal_offset >> COUNTER_BITS < last_erasure:
            journal.rewrite_files()  # a stream keeps a deleted entry's bytes until it is trimmed
        remove_unused_views(workspace, definitions, feast)
        remove_unused_features(workspace, published)
        _keep_only(row_index_folder(workspace), listed)
        _write_store_marker(feast, digest(published))
    return published


def row_index_folder(workspace: Workspace) -> Folder:
    return workspace.feast / "inventories"


def _load(feast: FeatureStore, workspace: Workspace, view: LoggedView, rows: ViewRows) -> None:
    """Materializes a view and checks a sample of it. If the sample differs, it writes every row once more."""
    materialize(feast, row_index_folder(workspace), view, rows)
    if mismatch := consistency_check.online_mismatch(feast, view, rows):
        progress.log.warning(
            "The online store was changed from outside (%s). Loading all of it again.", mismatch
        )
        materialize(feast, row_index_folder(workspace), view, rows, rewrite_all=True)
        if mismatch := consistency_check.online_mismatch(feast, view, rows):
            raise SeqrankError(f"The online store does not return what was written to it: {mismatch}.")


def _item_state(log: SortedLog, spec: StateSpec) -> ItemState:
    """Builds the item state, with spare rows for items that arrive live.

    Without them, each worker would copy the shared counters to add an item.
    """
    state = ItemState.of(log, spec)
    for counters in (state.activity, *[state.exposures] * spec.exposures):
        counters.counts, counters.first, counters.last = (
            arrays.grown(array, len(state.items) + 1000, fill)
            for array, fill in (
                (counters.counts, 0),
                (counters.first, clock.MAX_TIME),
                (counters.last, clock.MIN_TIME),
            )
        )
    return state


def store_folder(folder: Folder, card: Document, build: Callable[[], object]) -> None:
    """Builds and stores a folder of arrays, unless it exists. `card` comes last, to mark it complete."""
    if not folder.exists(card.FILE):
        with tempfile.TemporaryDirectory(prefix="seqrank-") as scratch:
            arrays.save(build(), Path(scratch))
            card.save(Path(scratch))
            folder.upload_folder(Path(scratch), last=card.FILE)


def remove_unused_features(workspace: Workspace, published: FeaturePointer) -> None:
    _keep_only(workspace.features, {FeaturePointer.FILE, published.bootstrap, *published.states.values()})


def _keep_only(folder: Folder, names: set[str]) -> None:
    for name in set(folder.names()) - names:
        folder.remove(name)


def _read_store_marker(feast: FeatureStore) -> str | None:
    """Returns the sync marker of the whole store, or None if no run has filled the store."""
    try:
        return read_sync_marker(feast, WHOLE_STORE)
    except FeastObjectNotFoundException, sqlite3.OperationalError:  # no registry yet, or no tables
        return None


def _write_store_marker(feast: FeatureStore, content: str) -> None:
    write_rows(feast, SYNC_MARKER, [WHOLE_STORE], [[content]], [datetime.now(UTC)])
