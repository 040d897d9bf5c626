"""redis-py's clients, set up to follow a failover behind one address.

After a failover, open connections still lead to the old primary, which is gone or is now a replica.
Both clients then close their connections, so that the next command looks the address up again.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from redis import Redis
from redis.asyncio import Connection, ConnectionPool, SSLConnection
from redis.asyncio import Redis as AsyncRedis
from redis.asyncio.client import Pipeline
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, ReadOnlyError, TimeoutError

if TYPE_CHECKING:
    from seqrank.core.storage.redis_address import RedisAddress


class PrimaryRedis(Redis):
    """A blocking client that reconnects after a connection error, a timeout or a write to a replica."""

    def __init__(self, host: str, port: int, **options: Any) -> None:
        # How many connections it has opened, so that other clients of the same address can follow. Any new
        # one may lead to a new primary, without a write to the old one ever failing.
        self.reconnects = 0
        hook: dict[str, Any] = {"redis_connect_func": self._connected}
        super().__init__(host, port, **hook, **options)

    def _connected(self, connection: Any) -> None:
        connection.on_connect()
        self.reconnects += 1

    def execute_command(self, *command: Any, **options: Any) -> Any:
        try:
            return self._execute_or_disconnect(*command, **options)
        except ReadOnlyError:  # the write was refused, so it is safe to send again
            return self._execute_or_disconnect(*command, **options)

    def _execute_or_disconnect(self, *command: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*command, **options)
        except ReadOnlyError, ConnectionError, TimeoutError:
            self.connection_pool.disconnect(inuse_connections=False)
            raise


class _Pool(ConnectionPool):
    async def ensure_connection(self, connection: AbstractConnection) -> None:
        """Connects without probing the socket.

        The probe gives up a turn of the event loop, so a busy loop could pass a request's deadline before
        its commands were even sent. A closed connection is retried instead.
        """
        await connection.connect()


class AsyncRedisReader:
    """Gives out asyncio pipelines for reads. They have no timeout: the caller cancels them at its deadline.

    A client that only reads cannot notice that the primary became a replica. So this one also reconnects
    whenever `reconnects()` changes, which is the count of a `PrimaryRedis` that writes.
    """

    def __init__(self, address: RedisAddress, reconnects: Callable[[], int] = lambda: 0) -> None:
        self._address, self._reconnects, self._seen_reconnects = address, reconnects, reconnects()
        self._client, self._closing = self._new_client(), set[asyncio.Future[Any]]()

    @asynccontextmanager
    async def pipeline(self) -> AsyncIterator[Pipeline]:
        """A pipeline, whose commands share one round trip. Queue only reads: they may be sent twice."""
        if (reconnects := self._reconnects()) != self._seen_reconnects:
            self._seen_reconnects = reconnects
            self._replace_client()
        client = self._client
        try:
            yield client.pipeline(transaction=False)
        except BaseException:
            # If the server is gone, each of the other pooled connections would time out in turn.
            if client is self._client:
                self._replace_client()
            raise

    async def close(self) -> None:
        await asyncio.gather(self._client.aclose(), *self._closing, return_exceptions=True)

    def _new_client(self) -> AsyncRedis:
        # The one retry covers a connection that Redis closed while it was idle.
        retry = Retry(NoBackoff(), 1, (ConnectionError,))
        options: dict[str, Any] = self._address.options(None) | {"retry": retry}
        kind = SSLConnection if options.pop("ssl") else Connection
        pool = _Pool(connection_class=kind, host=self._address.host, port=self._address.port, **options)
        return AsyncRedis.from_pool(pool)

    def _replace_client(self) -> None:
        """Closes the old client in the background: a TLS shutdown waits for a server that may be gone."""
        pool, self._client = self._client.connection_pool, self._new_client()
        closing = asyncio.gather(
            pool.update_active_connections_for_reconnect(),
            pool.disconnect(inuse_connections=False),
            return_exceptions=True,
        )
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
