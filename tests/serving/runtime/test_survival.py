"""A store that stalls, dies or forgets, too much traffic, and a long life."""

import asyncio
import gc
import threading
import time

import psutil
import pyarrow.parquet as pq
import uvloop

from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.storage.redis_client import AsyncRedisReader
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.feature_repo.registry import WorkspaceRegistryStore
from seqrank.serving.api.rank_handlers import RankHandlers
from seqrank.serving.runtime.circuit_breaker import READERS, CircuitBreaker
from seqrank.serving.schemas import RankRequest
from tests.cluster.servers import eventually
from tests.safety.service import guarded, post, seqrank
from tests.serving.sites import ITEMS, Answer, Site


def an_event(site):
    return {"events": [{"user_id": "u2", "item_id": "i0", "timestamp": site.now, "behavior": "view"}]}


def recover(site):
    site.await_status(lambda status: not status["degraded"] and not status["not_durable"])


def test_a_stalled_store_gives_a_flagged_fallback(redis_site):
    site = redis_site
    # A worker has a user's newest live events in memory, even without the store.
    user = min(
        {f"u{number}" for number in range(400)} - {row["user_id"] for row in site.acknowledged["events"]}
    )
    healthy, fallback = site.rank(user).scores, site.rank("nobody").scores
    ask = {"user_id": user, "item_ids": ITEMS, "timestamp": site.now + 1}
    # Redis stays stopped until every answer is in, so only the deadline can have let them out.
    with site.limited("serving.deadline_ms=200"), site.redis.stalled():
        for answer in site.on_every_worker("/rank", ask):
            assert (answer["degraded"], Answer(200, answer, {}).scores) == (True, fallback)
    assert site.metric('seqrank_rankings_total{degraded="true"}') > 0
    recover(site)
    assert site.rank(user).scores == healthy != fallback


def test_a_flood_is_shed_beyond_what_a_worker_may_hold(trained, tmp_path):
    worker = Site(trained, tmp_path, "serving.max_waiting=2").worker()
    app, sent = guarded(worker), []

    async def ask():
        answer = await post(app, "/rank", {"user_id": "u7", "item_ids": ["i6"]})
        sent.append((answer.status, answer.headers.get(b"retry-after")))

    async def flood():
        await worker._reload()
        for _ in range(READERS):  # so that no read is answered before the flood has come
            worker.breaker._readers.submit(time.sleep, 0.5)
        for fault in (None, "The store is down."):
            worker.breaker.fault = fault
            await asyncio.gather(*(ask() for _ in range(40)))

    asyncio.run(flood())
    assert sent == ([(503, b"1")] * 38 + [(200, None)] * 2) * 2


def test_a_dead_store_acknowledges_no_event_and_the_service_stays_ready(redis_site):
    site = redis_site
    site.redis.kill()
    try:
        assert site.post("/events", an_event(site)).status == 503
        assert all(answer["degraded"] for answer in site.on_every_worker("/recommend", {"user_id": "u7"}))
        assert site.post("/readyz", None).status == 200
    finally:
        site.redis.start()
    recover(site)
    assert not site.rank().body["degraded"]


def test_an_emptied_store_is_flagged_rather_than_making_every_user_new(redis_site):
    site = redis_site
    site.redis.client.swapdb(0, 1)
    try:
        site.await_status(lambda status: "is empty" in (status["degraded"] or ""))
        assert site.rank().body["degraded"]
    finally:
        site.redis.client.swapdb(0, 1)
    recover(site)
    # A check that fell in between has recorded a loss of live rows, which stays until it is accepted.
    assert seqrank(site.workspace, "recovered").exit_code == 0
    site.await_status(lambda status: not status["data_loss"])


def test_a_redis_that_could_lose_events_is_given_none(redis_site):
    site = redis_site
    site.redis.client.config_set("appendfsync", "everysec")
    try:
        site.await_status(lambda status: status["not_durable"])
        answer = site.post("/events", an_event(site))
        assert answer.status == 503
        assert "`appendfsync always`" in answer.body["error"]
        assert not site.rank().body["degraded"]
    finally:
        site.redis.client.config_set("appendfsync", "always")
    recover(site)


def test_a_full_journal_refuses_events_but_still_takes_an_item_off_sale(sqlite_site):
    site = sqlite_site
    site.record("events", *an_event(site)["events"])
    site.on_every_worker("/rank", {"user_id": "u2", "item_ids": []})
    with site.limited("serving.max_backlog=1"):
        assert "journal is full" in site.post("/events", an_event(site)).body["error"]
        assert site.post("/items", {"items": [{"item_id": "recalled", "available": False}]}).status == 200


def test_thousands_of_requests_across_registry_refreshes_never_wait_for_one_and_keep_memory_flat(
    trained, tmp_path, monkeypatch
):
    site, readers = Site(trained, tmp_path, "serving.served_positions=2"), []
    read = WorkspaceRegistryStore.get_registry_proto

    def recorded(store):
        readers.append(threading.current_thread().name)
        return read(store)

    monkeypatch.setattr(WorkspaceRegistryStore, "get_registry_proto", recorded)
    worker = site.worker()
    sizes, served = [], {}

    async def serve():
        worker.start()
        rankings, published = RankHandlers(worker), read_published(site.workspace)
        await asyncio.to_thread(eventually, lambda: worker.loaded)
        for refresh in range(10):
            site.workspace.features.save(
                changed := published.model_copy(update={"definitions": str(refresh)})
            )
            for _ in range(5):
                asks = (RankRequest(user_id=f"u{number}", item_ids=ITEMS[:3]) for number in range(50))
                for answer in await asyncio.gather(*map(rankings.rank, asks)):
                    assert not answer["degraded"]
            served[answer["request_id"]] = [item["item_id"] for item in answer["items"][:2]]
            await asyncio.to_thread(
                eventually, lambda new=changed: worker.loaded.features.consumer.published == new
            )
            if refresh in (2, 9):
                gc.collect()
                sizes.append((len(gc.get_objects()), psutil.Process().memory_info().rss))
        await worker.stop()

    asyncio.run(serve())
    assert len(readers) >= 10
    assert not [name for name in readers if name == "MainThread" or name.startswith("reader")]
    # What may grow is the buffer of served rankings, by two objects each until it is written.
    assert sizes[1][0] - sizes[0][0] < 5_000
    assert sizes[1][1] - sizes[0][1] < 25 * 2**20

    logged = pq.read_table(list(site.workspace.served.local().glob("*/*.parquet"))).to_pandas()
    assert (len(logged), set(logged.model_version)) == (5_000, {"v1"})
    for request_id, item_ids in served.items():
        assert logged[logged.request_id == request_id].set_index("position").item_id.to_dict() == dict(
            enumerate(item_ids)
        )
    assert site.workers() == []


def test_a_busy_loop_is_no_stalled_store(redis_site):
    redis, breaker = redis_site.redis, CircuitBreaker()
    reader = AsyncRedisReader(RedisAddress.resolve(redis.url))

    def block():
        redis.client.ping()
        time.sleep(0.1)
        redis.client.ping()

    async def echo():
        async with reader.pipeline() as pipeline:
            return await pipeline.echo("c").execute()

    async def check():
        await echo()
        asyncio.get_running_loop().call_soon(block)
        assert await breaker.wait(echo, 0.05) == [b"c"]
        await reader.close()

    uvloop.run(check())
