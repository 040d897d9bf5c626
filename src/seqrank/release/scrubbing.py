"""Removes personal values from bundles' vocabularies. Their codes stay, so that the weights still fit."""

import shutil
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path

from seqrank.core.documents import file_digest
from seqrank.core.schema import SEPARATOR
from seqrank.core.storage.folder import Folder
from seqrank.features.encoding.vocabulary import Vocabulary
from seqrank.release.registry import Registry, RegistryState
from seqrank.scoring.model_card import ModelCard

# Takes a field's name and its values in a bundle, and returns the values that may stay.
Keep = Callable[[str, list[str]], Collection[str]]


def scrub_folder(folder: Path, keep: Keep) -> None:
    """Scrubs a bundle's folder in place, and updates its checksum."""
    if vocabulary := _scrubbed(Folder(folder), keep):
        Folder(folder).save(vocabulary)
    card = ModelCard.load(folder)
    if card.checksums.get(Vocabulary.FILE) != (checksum := file_digest(folder / Vocabulary.FILE)):
        card.checksums[Vocabulary.FILE] = checksum
        Folder(folder).save(card)


def scrub_registry(registry: Registry, keep: Keep) -> int:
    """Replaces each affected bundle by a scrubbed copy with a new id, and returns how many there were."""
    replaced: dict[str, str] = {}
    for bundle in sorted(_named(registry.read())):
        if _scrubbed(registry.bundles / bundle, keep):
            with tempfile.TemporaryDirectory(prefix="seqrank-") as scratch:
                scrub_folder(copy := shutil.copytree(registry.fetch(bundle), Path(scratch, "bundle")), keep)
                replaced[bundle] = ModelCard.load(copy).id
                registry.store(copy, replaced[bundle])

    def change(registry_state: RegistryState) -> set[str]:
        for candidates in (version.verdict.candidates for version in registry_state.versions):
            candidates |= {model: replaced.get(bundle, bundle) for model, bundle in candidates.items()}
        return _named(registry_state)

    named = registry.update(change) if replaced else _named(registry.read())
    for bundle in set(registry.bundles.names()) - named:
        if _scrubbed(registry.bundles / bundle, keep):
            registry.discard(bundle)
    return len(replaced)


def _named(registry_state: RegistryState) -> set[str]:
    return {bundle for version in registry_state.retained() for bundle in version.verdict.candidates.values()}


def _scrubbed(bundle: Folder, keep: Keep) -> Vocabulary | None:
    """Returns the bundle's vocabulary with values blanked out, or None if all may stay."""
    if (vocabulary := bundle.load(Vocabulary)) is None:
        return None
    changes: dict[str, list[str]] = {}
    for name, values in vocabulary.values.items():
        if name.startswith(("user.", "context.")):
            kept = keep(name, values)
            blanked = [each if each in kept else f"{SEPARATOR}{place}" for place, each in enumerate(values)]
            changes |= {name: blanked} if blanked != values else {}
    return vocabulary.model_copy(update={"values": vocabulary.values | changes}) if changes else None
