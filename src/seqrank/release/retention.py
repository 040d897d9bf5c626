"""Pruning old bundles. Verdicts are kept for good."""

from seqrank.core.config.release import RetentionConfig
from seqrank.release.registry import Registry, RegistryState


def prune(registry: Registry, config: RetentionConfig) -> None:
    def change(ledger: RegistryState) -> set[str]:
        kept = {version.name for version in ledger.versions[-config.versions :]} | set(ledger.reigns[-2:])
        kept |= {ledger.trial.version} if ledger.trial else set()
        for version in ledger.versions:
            version.pruned = version.pruned or version.name not in kept
        # Bundles that no version names are left alone: another run may be about to record them.
        bundles = [(version.pruned, set(version.verdict.candidates.values())) for version in ledger.versions]
        needed = set().union(*(ids for pruned, ids in bundles if not pruned))
        return set().union(*(ids for pruned, ids in bundles if pruned)) - needed

    for bundle in registry.update(change) & set(registry.bundles.names()):
        registry.discard(bundle)
