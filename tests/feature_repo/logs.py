"""Small logs, published without a dataset or a model."""

import numpy as np
import pyarrow as pa

from seqrank.core.config.data import DataConfig
from seqrank.core.config.engine import EngineConfig
from seqrank.core.config.features import SimilarityConfig
from seqrank.core.config.serving import StoreConfig
from seqrank.core.executor import Executor
from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.manifest import Manifest
from seqrank.feature_repo.publishing.publisher import publish_features
from seqrank.feature_repo.store.backend import choose_store
from seqrank.feature_repo.store.client import open_store
from seqrank.feature_repo.store.online_io import UserReader, read_rows
from seqrank.feature_repo.views import CountersView, Definitions, HistoryView, ProfileView, UserViews
from seqrank.features.contract import StateSpec
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.journal_import import stage_journal
from seqrank.ingest.log.staging import stage_rows
from seqrank.ingest.sorting.sort_log import sort_log

START, DAY = 1_700_000_000_000, 86_400_000
SPEC = StateSpec(
    half_lives_hours=(1, 24),
    counted_behaviors=("buy", "it's"),
    exposures=False,
    similarity=SimilarityConfig(rank=4, neighbours=4),
    bounded=True,
)
PROFILE = ProfileView(fields={"age": "numeric", "größe": "categorical", "likes": "multi"})
VIEWS = UserViews(history=HistoryView(length=5), profile=PROFILE)


def random_events(seed, count=600, users=100, day=0):
    """With many equal timestamps, and dwell times on half of the events."""
    random = np.random.default_rng(seed)
    return pa.table(
        {
            "user_id": random.integers(users, size=count).astype(str),
            "item_id": random.integers(30, size=count).astype(str),
            "timestamp": START + day * DAY + random.integers(20, size=count) * 600_000,
            "behavior": random.choice(["view", "buy", "it's"], count),
            "dwell": pa.array(random.random(count) * 90, mask=random.random(count) < 0.5),
        }
    )


class Log:
    def __init__(self, folder, redis_url=None):
        self.workspace, self.store_config = Workspace(folder), StoreConfig(url=redis_url)

    @property
    def manifest(self):
        return self.workspace.log.load(Manifest) or Manifest()

    def add(self, **tables):
        """Commits these rows and the journal's, as a run does."""
        base, workspace = self.manifest, self.workspace
        staged = stage_rows(tables, "test", base, workspace, workspace)
        commit(workspace, stage_journal(base, staged, workspace, workspace))
        return self

    def take_back_last_delivery(self):
        manifest = self.manifest
        shorter = {"deliveries": manifest.deliveries[:-1], "follows": manifest.fingerprint}
        commit(self.workspace, manifest.model_copy(update=shorter))

    def publish(self, services=(VIEWS,), shard_rows=10**6, specs=(SPEC,)):
        store = choose_store(self.workspace, self.store_config)
        counters = [CountersView(state=spec) for spec in specs]
        definitions = Definitions(store=store, services=list(services), counters=counters)
        log = sort_log(self.workspace, self.manifest, executor=Executor(EngineConfig(shard_rows=shard_rows)))
        self.timeline = log.timeline(0)
        return publish_features(self.workspace, DataConfig(), self.manifest, log, definitions)

    @property
    def feast(self):
        return open_store(self.workspace, read_published(self.workspace).store)

    def user(self, user_id, views=VIEWS):
        """On Redis, the service's direct read must agree with Feast's."""
        reader, published = UserReader(self.feast, views), read_published(self.workspace)
        user = reader.read(user_id, published.journal_offset)
        if published.store.redis:
            with RedisAddress.resolve(published.store.redis).connect(60) as redis:
                reader.queue_read(pipeline := redis.pipeline(transaction=False), user_id)
                (reply,) = pipeline.execute()
            assert repr(reader.parse(reply, user_id, published.journal_offset)) == repr(user)
        return user

    def stored(
        self,
        view=VIEWS.history,
    ):
        return read_rows(self.feast, view, [str(each) for each in range(130)])
