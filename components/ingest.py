"""The ingest step: reads new data. It is never cached, since the same path can hold new data."""

from pathlib import Path

from seqrank.core.clock import MIN_TIME
from seqrank.core.code_digest import code_digest
from seqrank.core.config import Config
from seqrank.core.errors import InputError
from seqrank.core.executor import Executor, open_executor
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.log.decisions import report_new_behaviors, require_behaviors
from seqrank.ingest.log.journal_import import stage_journal
from seqrank.ingest.log.staging import stage
from seqrank.release.registry import Registry


def ingest(config: Config, out: Path) -> Manifest:
    """Stages whatever is new, and saves in `out` the manifest of all that this run reads."""
    workspace = Workspace(config.workdir)
    with open_executor(config.engine) as executor:
        manifest = stage_sources(config, workspace, workspace, executor)
    manifest.save(out)
    # Every cached step reads this folder, or what was made from it, so new code makes each run again.
    (out / "code").write_text(code_digest())
    return manifest


def stage_sources(
    config: Config, workspace: Workspace, into: Workspace, executor: Executor | None = None
) -> Manifest:
    """Stages the new files and live events in `into`, and returns the manifest that includes them."""
    data, base = config.data, workspace.log.load(Manifest) or Manifest()
    simulated = data.simulate is not None and not data.events.path
    if base.deliveries and (simulated or data.events.path) and simulated != base.simulated:
        held = "the simulated shop" if base.simulated else "data from files"
        raise InputError(
            f"{workspace} holds {held}. Simulated and real data must not mix: use another workdir."
        )
    manifest = stage(data, base, workspace, into, executor or Executor(config.engine))
    if not any(delivery.table == "events" for delivery in manifest.deliveries):
        found = (
            f"{data.events.path} holds no data files or rows" if data.events.path else "No events were given"
        )
        raise InputError(
            f"{found}. Pass --events FILE or set data.events.path; for a trial, set data.simulate."
        )
    manifest = stage_journal(base, manifest, workspace, into)
    require_behaviors(config, manifest)
    report_new_behaviors(base, manifest)
    if manifest.deliveries != base.deliveries:
        manifest = manifest.model_copy(update={"parent": _parent(workspace)})
    return manifest


def _parent(workspace: Workspace) -> str | None:
    """Returns the version to warm-start from: the champion, unless users were erased since it was made.

    A warm start would carry what it learnt from those users into the next model.
    """
    champion, erased = Registry(workspace).read().champion, read_erasures(workspace).users.values()
    return champion.name if champion and champion.created > max(erased, default=MIN_TIME) else None
