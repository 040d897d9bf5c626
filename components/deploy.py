"""The deploy step: records the verdict and, if the gate promoted, puts the winner into service.

It is never cached, and repeating it is safe: it finishes what an earlier attempt left, or does nothing.
"""

from collections.abc import Sequence
from pathlib import Path

from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.errors import ConflictError, SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.log.delete_users import ERASED_MEANWHILE
from seqrank.release import promotion
from seqrank.release.registry import Registry, Version
from seqrank.release.report_store import file_of
from seqrank.release.retention import prune
from seqrank.release.verdict import Verdict
from seqrank.scoring.model_card import BUNDLE, verified_card


def deploy(
    config: Config,
    verdict: Path,
    models: Sequence[Path],
    checks: Path | None = None,
    dataset: Path | None = None,
    evaluation: Path | None = None,
    report: Path | None = None,
) -> Version:
    """Returns the challenger's version, promoted or not. `models` are outputs of the train step.

    The report step does not run if this one fails. So if the report's inputs are given, a failed deployment
    writes the report itself, to the workspace and to the folder `report`.
    """
    registry, decision = Registry(Workspace(config.workdir)), Verdict.load(verdict)
    cards = {model: verified_card(model / BUNDLE) for model in models}
    if {card.model: card.id for card in cards.values()} != decision.candidates:
        raise SeqrankError(f"The bundles given are not the ones that the verdict in {verdict} is about.")
    _require_no_erasure_since(Workspace(config.workdir), {card.data for card in cards.values()})
    for model, card in cards.items():
        registry.store(model / BUNDLE, card.id)
    version = promotion.record(registry, decision, max(card.trained_until for card in cards.values()))
    if version.withheld:
        try:
            version = _release(config, registry, version)
        except SeqrankError as error:
            if checks and dataset and evaluation:
                from seqrank.components.report import report as write_report

                write_report(config, checks, dataset, models, evaluation, verdict, report)
                page = f"{Workspace(config.workdir).reports}/{file_of(version.name)}"
                raise type(error)(f"{error} Report: {page}") from error
            raise
    prune(registry, config.retention)
    return version


def smoke_test_version(config: Config, registry: Registry, version: Version) -> None:
    """Tests the version's bundle in a temporary service, and saves it to BentoML's model store."""
    from seqrank.serving.deployment.smoke_test import run_smoke_test
    from seqrank.serving.runtime.model_store import save_model

    bundle = registry.fetch(version.bundle)
    with progress.task(f"Smoke-testing {version.name}"):
        run_smoke_test(config, bundle)
        save_model(config, bundle, version.name)


def _require_no_erasure_since(workspace: Workspace, fingerprints: set[str]) -> None:
    """Raises if users were erased after the models' data was published.

    Only an erasure changes the log's fingerprint without changing that of the published features.
    """
    published, manifest = read_published(workspace), workspace.log.load(Manifest) or Manifest()
    if published and manifest.erasures and published.fingerprint in fingerprints - {manifest.fingerprint}:
        raise ConflictError(ERASED_MEANWHILE)


def _release(config: Config, registry: Registry, version: Version) -> Version:
    """Rolls out the service, smoke-tests the version, promotes it and waits for the replicas."""
    from seqrank.serving.kubernetes.rollout import roll_out
    from seqrank.serving.runtime.heartbeats import await_replicas

    registry_state = registry.read()
    if registry_state.pinned and registry_state.champion_name != version.name:
        reason = f"{registry_state.champion_name} is pinned by a rollback, until `seqrank unpin`"
        return promotion.settle(registry, version.name, reason)
    try:
        replicas = roll_out(config)
        smoke_test_version(config, registry, version)
    except SeqrankError as error:
        raise _failure(registry, version, error) from error
    promotion.promote(registry, version.name)
    try:
        with progress.task(f"Waiting for the replicas to serve {version.name}"):
            await_replicas(config, version.name, at_least=replicas)
    except Exception as error:
        raise _failure(registry, version, error) from error
    return promotion.settle(registry, version.name, None)


def _failure(registry: Registry, version: Version, error: Exception) -> SeqrankError:
    """Records the failed deployment, which restores the champion, and returns the error to raise."""
    promotion.settle(registry, version.name, f"its deployment failed: {error}")
    champion = registry.read().champion_name
    kept = f"{champion} is still the champion" if champion else "there is still no champion"
    return SeqrankError(f"Deploying {version.name} failed, and {kept}. {error}")
