"""The asyncio reader, on a real Redis."""

import asyncio

import pytest
import uvloop
from redis import ResponseError

from seqrank.core.storage.redis_address import RedisAddress
from seqrank.core.storage.redis_client import AsyncRedisReader
from tests.servers import redis_server  # noqa: F401


def test_no_reply_reaches_the_wrong_caller_and_lost_connections_are_replaced(redis_server):  # noqa: F811
    reconnects = 0
    reader = AsyncRedisReader(RedisAddress.resolve(redis_server.url), lambda: reconnects)

    async def ask(*commands):
        async with reader.pipeline() as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return await pipeline.execute()

    async def connection_id():
        return (await ask(["CLIENT ID"]))[0]

    async def check():
        nonlocal reconnects
        with pytest.raises(ResponseError):
            await ask(["NO_SUCH_COMMAND"], ["ECHO", "stale"])
        redis_server.client.client_kill_filter(_id=await connection_id())
        assert await ask(["ECHO", "a"], ["ECHO", "b"]) == [b"a", b"b"]

        # One call times out, and that retires the idle connections too.
        pooled = await asyncio.gather(connection_id(), connection_id())
        with redis_server.stalled(), pytest.raises(TimeoutError):
            await asyncio.wait_for(ask(["ECHO", "late"]), 0.05)
        assert await ask(["ECHO", "c"]) == [b"c"]
        assert not {*pooled} & {*await asyncio.gather(connection_id(), connection_id())}

        before = await connection_id()
        assert await connection_id() == before
        reconnects += 1
        assert await connection_id() != before
        await reader.close()

    uvloop.run(check())


def test_every_new_connection_is_counted_since_it_may_lead_to_a_new_primary(redis_server):  # noqa: F811
    with RedisAddress.resolve(redis_server.url).connect(5) as client:
        assert client.ping() and client.ping() and client.reconnects == 1
        client.connection_pool.get_connection()  # as if another thread were using it
        assert client.ping() and client.reconnects == 2
