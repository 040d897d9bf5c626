"""The standing step: records which champion this run is judged against. It is never cached."""

from pathlib import Path

from seqrank.core.code_digest import code_digest
from seqrank.core.config import Config
from seqrank.core.documents import digest
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.release.evaluation import ChampionRef
from seqrank.release.registry import Registry


def standing(config: Config, manifest: Path, out: Path) -> None:
    run, registry_state = run_key(config, Manifest.load(manifest)), Registry(Workspace(config.workdir)).read()
    champion = registry_state.champion
    # A run that is repeated after its promotion must not be judged against itself.
    if champion and champion.verdict.run == run:
        champion = registry_state.version(champion.verdict.against) if champion.verdict.against else None
    ChampionRef(run=run, version=champion and champion.name, bundle=champion and champion.bundle).save(out)


def run_key(config: Config, manifest: Manifest) -> str:
    """Returns a hash of the data, config and code that decide what a run trains."""
    sections = (config.features, config.requests, config.train, config.models)
    return digest(manifest, *sections, config.model_dump_json(include={"seed", "objectives"}), code_digest())
