"""The journal as a Redis stream."""

from contextlib import suppress
from typing import Any

from redis.asyncio.client import Pipeline
from redis.exceptions import LockError, RedisError, ResponseError
from redis.lock import Lock

from seqrank.core.journal.base import COUNTER_BITS, PAGE, Journal, JournalEntry, Lease, decode
from seqrank.core.storage.redis_address import RedisAddress

LEASE_SECONDS = 5
DURABLE = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


class RedisJournal(Journal):
    def __init__(self, address: RedisAddress, project: str, timeout: float) -> None:
        self._redis = address.connect(timeout)
        self._stream, self._pushed, self._lease = (
            f"{project}:{name}" for name in ("journal", "folded", "writer")
        )

    @property
    def reconnects(self) -> int:
        return int(self._redis.reconnects)

    def _append(self, body: bytes) -> int:
        return _offset(self._redis.xadd(self._stream, {"body": body}))

    def _read(self, after: int, limit: int) -> list[tuple[int, bytes]]:
        return _bodies(self._redis.xrange(self._stream, _entry_id(after + 1), count=limit))

    def queue_read(self, pipeline: Pipeline, after: int) -> None:
        """Adds `read(after)` to a pipeline. `parse` decodes its reply."""
        pipeline.xrange(self._stream, _entry_id(after + 1), count=PAGE)

    def parse(self, reply: list[Any]) -> list[JournalEntry]:
        return [decode(offset, body) for offset, body in _bodies(reply)]

    def _delete(self, offset: int) -> None:
        self._redis.xdel(self._stream, _entry_id(offset))

    def head(self) -> int:
        newest = self._redis.xrevrange(self._stream, count=1)
        return _offset(newest[0][0]) if newest else 0

    def trim(self, until: int) -> None:
        self._redis.xtrim(self._stream, minid=_entry_id(until + 1), approximate=False)

    def pushed_offset(self) -> int:
        return int(self._redis.get(self._pushed) or 0)

    def mark_pushed(self, offset: int) -> None:
        self._redis.set(self._pushed, offset)

    def lease(self) -> Lease:
        return _TimedLease(self._redis.lock(self._lease, LEASE_SECONDS, blocking=False, thread_local=False))

    def rewrite_files(self) -> None:
        with suppress(ResponseError):  # a managed Redis refuses, and manages its own files
            settings = self._redis.config_get("appendonly") | self._redis.config_get("save")
            if settings.get("appendonly") == "yes":
                self._redis.bgrewriteaof()
            if settings.get("save"):
                self._redis.bgsave()

    def durability_warning(self) -> str | None:
        try:
            actual = self._redis.config_get("append*") | self._redis.config_get("maxmemory-policy")
        except ResponseError:  # managed services hide CONFIG, and have durability settings of their own
            return None
        lacking = [f"`{name} {value}`" for name, value in DURABLE.items() if actual.get(name, value) != value]
        return f"Redis runs without {' and '.join(lacking)}" if lacking else None

    def close(self) -> None:
        self._redis.close()


class _TimedLease(Lease):
    """A Redis lock that expires.

    It can expire while its holder is paused, so the writer's rows carry timestamps that lose to newer ones.
    """

    def __init__(self, lock: Lock) -> None:
        self._lock = lock

    def hold(self) -> bool:
        try:
            return bool(self._lock.reacquire())
        except LockError:
            return bool(self._lock.acquire())

    def release(self) -> None:
        with suppress(RedisError):
            self._lock.release()


def _bodies(reply: list[Any]) -> list[tuple[int, bytes]]:
    return [(_offset(entry_id), fields[b"body"]) for entry_id, fields in reply]


def _offset(entry_id: bytes) -> int:
    time, counter = entry_id.split(b"-")
    return (int(time) << COUNTER_BITS) + int(counter)


def _entry_id(offset: int) -> str:
    return "{}-{}".format(*divmod(offset, 1 << COUNTER_BITS))
