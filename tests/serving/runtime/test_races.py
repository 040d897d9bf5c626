"""A client reads its own writes, however a request falls between the journal, the writer and the store.

The workers here run no background task: each test takes those steps itself, at the worst moment.
"""

import asyncio

import pytest

from seqrank.core.clock import MAX_TIME
from seqrank.core.config.serving import ServingConfig
from seqrank.core.journal.base import PAGE
from seqrank.feature_repo.publishing.push_recent import push_events
from seqrank.serving import schemas
from seqrank.serving.api.event_handlers import EventHandlers
from seqrank.serving.api.rank_handlers import RankHandlers
from tests.serving.sites import ITEMS, Site


@pytest.fixture(scope="module")
def site(trained, tmp_path_factory):
    return Site(trained, tmp_path_factory.mktemp("races"))


async def loaded_worker(site):
    await (worker := site.worker())._reload()
    return worker


async def post(site, worker, user_id):
    event = {"user_id": user_id, "item_id": "i6", "timestamp": site.tick(), "behavior": "buy"}
    await EventHandlers(worker).events(schemas.EventsRequest(events=[event]))


async def rank(site, worker, user_id):
    ask = schemas.RankRequest(user_id=user_id, item_ids=ITEMS, timestamp=site.now + 1, explain=True)
    return await RankHandlers(worker).rank(ask)


async def assert_as_on_a_new_worker(site, answer, user_id):
    assert not answer["degraded"]
    assert answer["items"][0]["explanation"]
    assert answer["items"] == (await rank(site, await loaded_worker(site), user_id))["items"]


def test_a_worker_that_is_pages_behind_catches_up_before_it_answers(site):
    async def check():
        behind = await loaded_worker(site)
        for user_id in [*["another"] * 2 * PAGE, "last"]:
            await post(site, behind, user_id)
        await assert_as_on_a_new_worker(site, await rank(site, behind, "last"), "last")

    asyncio.run(check())


@pytest.mark.parametrize("taken_in", [False, True])
def test_an_event_that_is_pushed_and_dropped_just_after_the_store_was_read_counts(site, taken_in):
    async def check():
        worker, user_id = await loaded_worker(site), f"pushed {taken_in}"
        features, read = worker.loaded.features, worker.breaker.read
        await post(site, worker, user_id)
        if taken_in:
            await worker._follow()

        async def overtaken(*arguments):
            found = await read(*arguments)
            push_events(features.feast, features.consumer.published, list(features.journal.entries(0)))
            features.journal.mark_pushed(features.journal.head())
            await worker._follow()
            await worker._sweep()
            assert not features.consumer.pending.of_user(user_id)["events"]
            return found

        worker.breaker.read = overtaken
        await assert_as_on_a_new_worker(site, await rank(site, worker, user_id), user_id)

    asyncio.run(check())


def test_an_event_too_old_for_the_counters_joins_its_users_history_at_once(site):
    async def check():
        worker = await loaded_worker(site)
        worker.loaded.features.consumer._seen._since = MAX_TIME
        await post(site, worker, "late")
        await worker._follow()
        assert (await rank(site, worker, "late"))["items"][0]["explanation"]

    asyncio.run(check())


def test_a_worker_that_cannot_catch_up_in_time_says_so(site):
    async def check():
        worker = await loaded_worker(site)
        journal = worker.loaded.features.journal
        await post(site, worker, "flood")
        endless = journal.read(0, 1) * PAGE
        journal.read, worker._loader.limits = lambda *arguments: endless, ServingConfig(deadline_ms=50)
        assert (await rank(site, worker, "flood"))["degraded"]

    asyncio.run(check())
