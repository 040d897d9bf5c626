"""The validate step: checks the newest data. The result depends only on the manifest and `checks`."""

from pathlib import Path

from seqrank.core.config import Config
from seqrank.core.executor import Executor
from seqrank.core.progress import log
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.validation.checks import run_checks


def validate(config: Config, manifest: Path, out: Path) -> None:
    """Saves `checks.json` and the Great Expectations context in `out`, then raises if a check failed."""
    workspace, resources = Workspace(config.workdir), Executor(config.engine).resources(1)
    checks = run_checks(config.checks, Manifest.load(manifest), workspace, resources=resources, save_in=out)
    checks.save(out)
    if checks.pending or checks.orphan_clicks:
        log.info(checks.attribution)
    checks.require()
