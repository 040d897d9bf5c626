"""A Redis client that follows a failover behind one address."""

from typing import Any

from redis import Redis
from redis.exceptions import ConnectionError, ReadOnlyError, TimeoutError


class PrimaryRedis(Redis):
    """After a failover, open connections still lead to the old primary, which is gone or now a replica.

    So at the first sign of that, all of them are closed, and the next command looks the address up again.
    """

    reconnects = 0  # how often that happened, for whoever holds other connections to the same address

    def execute_command(self, *command: Any, **options: Any) -> Any:
        try:
            return self._execute_or_disconnect(*command, **options)
        except ReadOnlyError:  # the write was refused, so it is safe to send again
            return self._execute_or_disconnect(*command, **options)

    def _execute_or_disconnect(self, *command: Any, **options: Any) -> Any:
        try:
            return super().execute_command(*command, **options)
        except ReadOnlyError, ConnectionError, TimeoutError:
            self.reconnects += 1
            self.connection_pool.disconnect(inuse_connections=False)
            raise
