"""Several commands in one round trip to Redis, on the event loop.

A thread and redis-py's pool and pipeline would together cost a ranking a fifth of its time.
"""

from collections.abc import Callable
from typing import Any

from hiredis import pack_command
from redis.asyncio import Connection, SSLConnection
from redis.exceptions import ConnectionError

from seqrank.core.storage.redis_address import RedisAddress

Command = tuple[str | bytes | int, ...]


class RedisLine:
    """It has no timeout, but a call can be cancelled.

    It only reads, so it cannot tell a primary that became a replica. It opens new connections whenever
    `reconnects`, a count kept by a client that writes, has moved.
    """

    def __init__(self, address: RedisAddress, reconnects: Callable[[], int] = lambda: 0) -> None:
        self._address, self._idle = address, list[Connection]()
        self._reconnects, self._opened_at = reconnects, reconnects()

    async def ask(self, *commands: Command) -> list[Any]:
        """For commands that only read, since they may be sent twice."""
        packed = b"".join(map(pack_command, commands))  # type: ignore[arg-type]  # its stub takes 1-tuples
        if (reconnects := self._reconnects()) != self._opened_at:
            self._opened_at = reconnects
            await self.close()
        while True:
            reused = bool(self._idle)
            connection = self._idle.pop() if reused else self._connection()
            try:
                await connection.send_packed_command(packed, check_health=False)
                replies = [await connection.read_response() for _ in commands]
            except BaseException as error:
                await connection.disconnect(nowait=True)  # or the next caller would get these replies
                if reused and isinstance(error, ConnectionError):  # Redis closed it while it lay idle
                    continue
                await self.close()  # if the server is gone, each of the others would time out in turn
                raise
            if reconnects == self._opened_at:
                self._idle.append(connection)
            else:
                await connection.disconnect(nowait=True)
            return replies

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    def _connection(self) -> Connection:
        options = self._address.options(None)
        kind = SSLConnection if options.pop("ssl") else Connection
        return kind(host=self._address.host, port=self._address.port, protocol=2, **options)
