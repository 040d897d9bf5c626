"""Deletes the bundles of old versions. Verdicts are never deleted."""

from seqrank.core.config.release import RetentionConfig
from seqrank.release.registry import Registry, RegistryState


def prune(registry: Registry, config: RetentionConfig) -> None:
    def change(registry_state: RegistryState) -> set[str]:
        kept = {version.name for version in registry_state.versions[-config.versions :]} | set(
            registry_state.champion_history[-2:]
        )
        kept |= {registry_state.trial.version} if registry_state.trial else set()
        for version in registry_state.versions:
            version.pruned = version.pruned or version.name not in kept
        # Bundles that no version names are left alone: another run may be about to record them.
        bundles = [
            (version.pruned, set(version.verdict.candidates.values())) for version in registry_state.versions
        ]
        needed = set().union(*(ids for pruned, ids in bundles if not pruned))
        return set().union(*(ids for pruned, ids in bundles if pruned)) - needed

    for bundle in registry.update(change) & set(registry.bundles.names()):
        registry.discard(bundle)
