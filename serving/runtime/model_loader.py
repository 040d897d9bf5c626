"""Loads the champion, the trial's model and the published features, and reloads them when they change."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from seqrank.core.config.serving import ServingConfig
from seqrank.core.documents import digest
from seqrank.core.errors import SeqrankError
from seqrank.core.journal.backup import JournalBackup
from seqrank.core.journal.base import Journal
from seqrank.core.journal.factory import open_journal
from seqrank.core.journal.redis import RedisJournal
from seqrank.core.progress import log
from seqrank.core.storage.folder import Folder
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.storage.redis_client import AsyncRedisReader
from seqrank.core.workspace import SavedConfig, Workspace
from seqrank.core.workspace.copy_detection import is_copy
from seqrank.core.workspace.disk_reserve import release_if_full
from seqrank.core.workspace.feature_pointer import FeaturePointer, StoreLocation, read_published
from seqrank.feature_repo.store.client import open_store
from seqrank.feature_repo.store.online_io import UserReader
from seqrank.feature_repo.views import UserViews
from seqrank.features.online.user_features import UserFeatures, UserHistory
from seqrank.release.ab_test import in_trial
from seqrank.release.registry import AbTest, Registry, RegistryState
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import ModelCard
from seqrank.scoring.objectives import objective_names
from seqrank.scoring.ranker import Ranker
from seqrank.scoring.recommender import Recommender
from seqrank.serving.runtime.circuit_breaker import SOCKET_SECONDS
from seqrank.serving.runtime.journal_consumer import JournalConsumer
from seqrank.serving.runtime.model_store import packaged_bundle

if TYPE_CHECKING:
    from feast import FeatureStore

SMOKE_TEST_VERSION = "smoke-test"  # the version that a smoke-test service reports
RETRY_SECONDS = 5  # before what could not be loaded is tried again


@dataclass(frozen=True)
class LoadedModel:
    """One model version, ready to score."""

    version: str
    bundle: str  # its id, which changes when an erasure takes values out of it
    ranker: Ranker
    recommender: Recommender
    reader: UserReader

    @property
    def objectives(self) -> list[str]:
        return objective_names(self.ranker.bundle.card.contract)


@dataclass(frozen=True)
class LoadedFeatures:
    """One publication of features, with the connections to its store and journal."""

    consumer: JournalConsumer
    feast: FeatureStore
    journal: Journal | None  # None in a smoke test
    redis: AsyncRedisReader | None  # when the store is Redis
    store_is_borrowed: bool = False  # whether the store is that of a workspace which this one was copied from


@dataclass(frozen=True)
class LoadedModels:
    """All that a worker serves. It is replaced as a whole, so a request never sees a mix."""

    features: LoadedFeatures
    champion: LoadedModel
    trial: tuple[AbTest, LoadedModel] | None

    def model_for(self, user_id: str) -> LoadedModel:
        """A request without a user has an empty id, and takes no part in a trial."""
        if self.trial and user_id and in_trial(self.trial[0], user_id):
            return self.trial[1]
        return self.champion

    @property
    def models(self) -> list[LoadedModel]:
        return [self.champion, *(self.trial[1:] if self.trial else ())]


class ModelLoader:
    """Watches the registry and the published features. It blocks, so a worker calls it in a thread."""

    def __init__(self, workspace: Workspace, smoke_test_bundle: Path | None) -> None:
        self._workspace, self._smoke_test_bundle, self._registry = (
            workspace,
            smoke_test_bundle,
            Registry(workspace),
        )
        self._stored: dict[str, bytes | None] = {}
        self._registry_state = RegistryState()
        self._features: LoadedFeatures | None = None
        self._tried: FeaturePointer | None = None
        self._retry_at = self._reopen_at = 0.0
        self.fault: str | None = None  # why the published features are not the ones being served
        self.limits, self.require_durable = ServingConfig(), True
        self.objectives: list[str] = []
        self.refused: dict[str, str] = {}  # versions that could not be loaded, and why

    def next(self, current: LoadedModels | None) -> LoadedModels | None:
        """Returns what should be served now. That is `current` itself if nothing has changed."""
        # Reads the registry first: a run publishes features before it promotes the bundle that needs them.
        if not self._smoke_test_bundle and (
            stored := self._changed(self._registry.folder, RegistryState.FILE)
        ):
            self._registry_state, self._retry_at = self._registry.read(), 0
            self._stored[RegistryState.FILE] = stored
        if stored := self._changed(self._workspace.root, SavedConfig.FILE):
            config, self._stored[SavedConfig.FILE] = self._workspace.config(), stored
            self.limits, self.require_durable = config.serving, config.store.require_durable
            self.objectives = list(config.objectives)
        if self._registry_state.champion_history or self._smoke_test_bundle:
            self._reload_features(current)
        if self._features is None or time.monotonic() < self._retry_at:
            return current
        return self._load_models(self._features, current)

    def _reload_features(self, current: LoadedModels | None) -> None:
        """Opens newly published features. If that fails the old ones stay, so a rollback still works."""
        try:
            published = read_published(self._workspace)
            if published and (self._features is None or self._features.consumer.published != published):
                if published == self._tried and time.monotonic() < self._reopen_at:
                    return
                self._tried = published
                self._features, self._retry_at = self._open(published, current), 0
            self.fault = None
        except Exception as error:
            if self.fault != (fault := describe(error)):
                log.error("Could not load the published features: %s", fault)
            self.fault, self._reopen_at = fault, time.monotonic() + RETRY_SECONDS

    def _load_models(self, features: LoadedFeatures, current: LoadedModels | None) -> LoadedModels | None:
        """Loads the champion and the trial's model for these features."""
        registry_state, refused = self._registry_state, dict[str, str]()
        # If the champion cannot be loaded, falls back on the model being served, then on earlier champions.
        wanted = [SMOKE_TEST_VERSION] if self._smoke_test_bundle else registry_state.champion_history[::-1]
        wanted[1:1] = [current.champion.version] if current else []
        champion = next(
            filter(None, (self._model(each, features, current, refused) for each in wanted)), None
        )
        trial = registry_state.trial and self._model(registry_state.trial.version, features, current, refused)
        for version in refused.keys() - self.refused.keys():
            log.error("Refused %s: %s", version, refused[version])
        self.refused = refused
        self._retry_at = time.monotonic() + RETRY_SECONDS if refused else float("inf")
        if champion is None:
            return current
        loaded = LoadedModels(
            features, champion, (registry_state.trial, trial) if registry_state.trial and trial else None
        )
        if loaded != current and current:
            self._delete_downloads(current, loaded)
        pa.default_memory_pool().release_unused()  # frees the buffers that loading used
        return current if loaded == current else loaded

    def _changed(self, folder: Folder, name: str) -> bytes | None:
        """Returns the file's content if it differs from the last one seen."""
        stored = folder.read(name)
        return stored if stored != self._stored.get(name) else None

    def _open(self, published: FeaturePointer, current: LoadedModels | None) -> LoadedFeatures:
        """Loads a publication, and applies the journal entries that came after it."""
        workspace, consumer = self._workspace, JournalConsumer(self._workspace, published)
        release_if_full(workspace)
        feast = open_store(workspace, published.store, SOCKET_SECONDS)
        store = published.store
        if current and current.features.consumer.published.store == store:
            journal, redis = current.features.journal, current.features.redis
        else:
            journal = None if self._smoke_test_bundle else open_journal(workspace, store, SOCKET_SECONDS)
            redis = _redis_reader(store, journal)
        if journal is None:
            return LoadedFeatures(consumer, feast, None, redis)
        for offset, _, rows in JournalBackup(workspace).marks(published.journal_offset):
            consumer.availability.mark(offset, rows)
        try:
            consumer.pending.drop_pushed(journal.pushed_offset())
            head = journal.head()
            while consumer.offset < head and (entries := journal.read(consumer.offset)):
                consumer.apply(entries)
        except Exception:
            # The store is down. Keeps the old features, which have the live rows, if there are any.
            if current:
                raise
        return LoadedFeatures(consumer, feast, journal, redis, is_copy(workspace, store))

    def _model(
        self, version: str, features: LoadedFeatures, current: LoadedModels | None, refused: dict[str, str]
    ) -> LoadedModel | None:
        """Returns the version ready to serve. If it cannot be loaded, adds the cause to `refused`."""
        name = next((each.bundle for each in self._registry_state.versions if each.name == version), version)
        serving = {(model.version, model.bundle): model for model in current.models} if current else {}
        held = serving.get((version, name))
        if held and current and current.features is features:
            return held
        try:
            bundle = held.ranker.bundle if held else self._bundle(version)
            consumer = features.consumer
            ranker = Ranker(bundle, consumer.items)
            model = LoadedModel(
                version,
                name,
                ranker,
                Recommender(ranker, consumer.catalogue, consumer.availability, consumer.seen_items),
                UserReader(features.feast, UserViews.of(bundle.card.contract)),
            )
            warm_up(model, features.consumer)
        except Exception as error:  # whatever is wrong with a bundle, the service stays up
            refused[version] = describe(error)
            return None
        return model

    def _bundle(self, version: str) -> Bundle:
        """Returns the version's bundle, after checking that it is the one that passed the gate."""
        if self._smoke_test_bundle:
            return Bundle(self._smoke_test_bundle)
        name = self._registry_state.servable(version).bundle
        try:
            bundle = Bundle(packaged_bundle(name) or self._registry.fetch(name))
            if digest((bundle.folder / ModelCard.FILE).read_bytes()) != name:
                raise SeqrankError(f"The bundle in {bundle.folder} is not the one that was gated.")
        except Exception:
            (self._registry.bundles / name).forget()  # so that a repaired one is downloaded
            raise
        return bundle

    def _delete_downloads(self, old: LoadedModels, new: LoadedModels) -> None:
        """Deletes local copies that are no longer served. Running requests keep their open files."""
        before, after = (each.features.consumer.published for each in (old, new))
        for name in {before.bootstrap, *before.states.values()} - {after.bootstrap, *after.states.values()}:
            (self._workspace.features / name).forget()
        was, now = ({model.bundle for model in each.models} for each in (old, new))
        for name in was - now:
            (self._registry.bundles / name).forget()


def _redis_reader(store: StoreLocation, journal: Journal | None) -> AsyncRedisReader | None:
    """Returns the asynchronous reader of a Redis store, or None for SQLite.

    It reconnects when the journal does. Only a client that writes notices a failover, and every worker's
    journal asks for the writer's lease twice a second.
    """
    if not store.redis:
        return None
    address = RedisAddress.resolve(store.redis)
    return AsyncRedisReader(address, lambda: journal.reconnects if isinstance(journal, RedisJournal) else 0)


def warm_up(model: LoadedModel, consumer: JournalConsumer) -> None:
    """Scores one request, to compile the kernels and to catch a model that cannot score."""
    with consumer.lock:
        items, now = consumer.items.ids.names([0]), consumer.items.watermark + 1
        history = UserHistory(items, [now - 1], [""], [1.0], [0])
        scores = model.ranker.rank(UserFeatures(history), items, {}, now).scores
    if not all(map(math.isfinite, scores)):
        raise SeqrankError("Its scores are not numbers.")


def describe(error: Exception) -> str:
    """Returns an error as text for logs and /status."""
    return str(error) if isinstance(error, SeqrankError) else f"{type(error).__name__}: {error}"
