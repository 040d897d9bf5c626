"""The model registry: every version with its verdict, and a pointer to the one that serves.

It is one document, updated by compare-and-swap, so that the pointer and its history change atomically.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from seqrank.core import clock
from seqrank.core.documents import Document, Record, stored_as
from seqrank.core.errors import ConflictError, InputError, SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.release.verdict import Verdict
from seqrank.scoring.model_card import ModelCard

Action = Literal["promote", "override", "rollback", "revert", "unpin"]
ATTEMPTS = 20


class Version(Record):
    name: str
    created: int
    trained_until: int
    verdict: Verdict
    # Why a challenger that passed the gate is not serving: a pin, a lost race or a failed deployment.
    withheld: str | None = None
    pruned: bool = False

    @property
    def model(self) -> str:
        return self.verdict.challenger

    @property
    def bundle(self) -> str:
        return self.verdict.candidates[self.model]

    @property
    def explanation(self) -> str:
        return self.verdict.reason + (
            f" It was withheld because {self.withheld.rstrip('.')}." if self.withheld else ""
        )

    @property
    def outcome(self) -> str:
        return "turned down" if not self.verdict.promote else "withheld" if self.withheld else "promoted"


class PointerMove(Record):
    at: int
    action: Action
    before: str | None
    after: str | None
    reason: str


class AbTest(Record):
    """A version that serves a sticky share of the users beside the champion."""

    version: str
    share: float
    started: int


class RegistryState(Document):
    FILE: ClassVar[str] = "registry.json"

    versions: list[Version] = []
    # Past champions, oldest first, then the present one. A rollback takes one off.
    champion_history: Annotated[list[str], stored_as("reigns")] = []
    pinned: bool = False
    trial: AbTest | None = None
    moves: list[PointerMove] = []

    @property
    def champion(self) -> Version | None:
        return self.version(self.champion_history[-1]) if self.champion_history else None

    @property
    def champion_name(self) -> str | None:
        return self.champion_history[-1] if self.champion_history else None

    def version(self, name: str) -> Version:
        for version in reversed(self.versions):
            if version.name == name:
                return version
        raise InputError(f'There is no version "{name}". `seqrank models` lists them.')

    def servable(self, name: str) -> Version:
        if (version := self.version(name)).pruned:
            raise InputError(f"{name} was pruned by the retention setting, so it can no longer serve.")
        return version

    def bundle_of(self, model: str | None) -> str:
        """Returns the id of the champion's bundle, or of the named model's bundle from the last run."""
        if model is None:
            if self.champion is None:
                raise InputError(
                    "There is no champion. `seqrank status` says why; --model scores with a candidate."
                )
            return self.champion.bundle
        candidates = self.versions[-1].verdict.candidates if self.versions else {}
        if model not in candidates:
            raise InputError(f'The last run trained {", ".join(candidates) or "nothing"}, and no "{model}".')
        return candidates[model]

    def retained(self) -> list[Version]:
        return [version for version in self.versions if not version.pruned]

    def move(self, action: Action, champion_history: list[str], reason: str) -> None:
        """Changes the champion and logs the move. A trial ends if its version becomes the champion."""
        before, self.champion_history = self.champion_name, champion_history
        self.moves.append(
            PointerMove(at=clock.now(), action=action, before=before, after=self.champion_name, reason=reason)
        )
        if self.trial and self.trial.version == self.champion_name:
            self.trial = None


class Registry:
    def __init__(self, workspace: Workspace) -> None:
        self.folder = workspace.registry
        self.bundles = self.folder / "bundles"

    def read(self) -> RegistryState:
        return self._parse(self.folder.read(RegistryState.FILE))

    def update[T](self, change: Callable[[RegistryState], T]) -> T:
        """Applies `change` to the current state and saves it. It retries if another process wrote first."""
        for _ in range(ATTEMPTS):
            stored = self.folder.read(RegistryState.FILE)
            registry_state = self._parse(stored)
            result = change(registry_state)
            if (changed := registry_state.dump()) == stored:
                return result
            try:
                self.folder.swap(RegistryState.FILE, stored, changed)
            except ConflictError:
                continue
            return result
        raise ConflictError(f"The registry in {self.folder} kept changing under this command. Run it again.")

    def store(self, source: Path, bundle: str) -> None:
        # Create registry.json first, so that bundles without it can only mean that it was lost.
        self.update(lambda registry_state: None)
        if not (self.bundles / bundle).exists(ModelCard.FILE):
            (self.bundles / bundle).upload_folder(source, last=ModelCard.FILE)

    def discard(self, bundle: str) -> None:
        # The card goes first, so that a half-removed bundle does not look complete.
        (self.bundles / bundle).remove(ModelCard.FILE)
        self.bundles.remove(bundle)

    def fetch(self, bundle: str) -> Path:
        return (self.bundles / bundle).local()

    def rollback(self, reason: str = "") -> Version:
        """Returns to the champion before this one, which then stays until `unpin`."""

        def change(registry_state: RegistryState) -> Version:
            if len(registry_state.champion_history) < 2:
                raise InputError("There is no earlier champion to roll back to.")
            target = registry_state.servable(registry_state.champion_history[-2])
            registry_state.move("rollback", registry_state.champion_history[:-1], reason)
            registry_state.pinned = True
            return target

        return self.update(change)

    def unpin(self) -> bool:
        def change(registry_state: RegistryState) -> bool:
            if was_pinned := registry_state.pinned:
                registry_state.pinned = False
                registry_state.move("unpin", registry_state.champion_history, "")
            return was_pinned

        return self.update(change)

    def override(self, name: str, reason: str) -> Version:
        """Makes a version the champion whatever its verdict was."""
        if not reason.strip():
            raise InputError("An override needs a reason, which is kept in the registry.")

        def change(registry_state: RegistryState) -> Version:
            version = registry_state.servable(name)
            if name == registry_state.champion_name:
                raise InputError(f"{name} is the champion already.")
            registry_state.move("override", [*registry_state.champion_history, name], reason)
            return version

        return self.update(change)

    def _parse(self, stored: bytes | None) -> RegistryState:
        if stored is not None:
            return RegistryState.parse(stored, f"{self.folder}/{RegistryState.FILE}")
        # Read again after the listing: a first run may have written both in between.
        if self.bundles.names() and not self.folder.exists(RegistryState.FILE):
            raise SeqrankError(
                f"{self.folder} holds bundles but no {RegistryState.FILE}. Restore it from a backup."
            )
        return RegistryState()
