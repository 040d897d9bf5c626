"""Runs a worker's calls to the store with a deadline, behind a circuit breaker."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from seqrank.core.progress import log

READERS, WRITERS = 4, 4  # threads
SOCKET_SECONDS = 5.0  # socket timeout, which frees a thread whose deadline has passed


class StoreDown(Exception):
    """The store failed, or missed its deadline."""


class CircuitBreaker:
    """Opens on a failed read by setting `fault`. Reads then fail at once, until a probe succeeds."""

    def __init__(self) -> None:
        self.fault: str | None = None
        self._readers, self._writers = (
            ThreadPoolExecutor(READERS, "reader"),
            ThreadPoolExecutor(WRITERS, "journal"),
        )
        self._probes = ThreadPoolExecutor(1, "probe")

    async def read[T](self, call: Callable[[], T], seconds: float) -> T:
        """Runs a blocking read in a thread. Raises `StoreDown` if it fails or takes too long."""
        if self.fault:
            raise StoreDown(self.fault)
        return await self._guarded(self._readers, call, seconds)

    async def wait[T](self, call: Callable[[], Awaitable[T]], seconds: float) -> T:
        """Like `read`, for an asynchronous call."""
        if self.fault:
            raise StoreDown(self.fault)
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def expire(turns: int) -> None:
            # On a busy loop the reply may have arrived but not been read, so allow a few more iterations.
            nonlocal timer
            if turns:
                timer = loop.call_later(0.001, expire, turns - 1)
            else:
                timeout.reschedule(0)

        timer = loop.call_later(seconds, expire, 4)
        try:
            async with asyncio.timeout(None) as timeout:
                return await call()
        except Exception as error:  # whatever a driver raises, the request falls back
            self.report(str(down := _store_down(error, seconds)))
            raise down from error
        finally:
            timer.cancel()

    async def probe[T](self, call: Callable[[], T], seconds: float) -> T:
        """Like `read`, but it also runs while the breaker is open."""
        return await self._guarded(self._probes, call, seconds)

    async def write[T](self, call: Callable[[], T]) -> T:
        """Runs a write in a thread. A failure leaves the breaker alone, since reads may still work."""
        return await _within(self._writers, call, SOCKET_SECONDS)

    def report(self, fault: str | None) -> None:
        """Opens the breaker with a cause, or closes it with None."""
        if fault and not self.fault:
            log.warning("Rankings are degraded: %s", fault)
        elif self.fault and not fault:
            log.warning("The store answers again.")
        self.fault = fault

    def close(self) -> None:
        for pool in (self._readers, self._writers, self._probes):
            pool.shutdown(wait=False, cancel_futures=True)

    async def _guarded[T](self, pool: ThreadPoolExecutor, call: Callable[[], T], seconds: float) -> T:
        try:
            return await _within(pool, call, seconds)
        except StoreDown as down:
            self.report(str(down))
            raise


async def _within[T](pool: ThreadPoolExecutor, call: Callable[[], T], seconds: float) -> T:
    work = pool.submit(call)
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.wrap_future(work)
    except Exception as error:  # whatever a driver raises, the request falls back
        # On a busy event loop the timeout can fire after the call has finished.
        if work.done() and not work.cancelled() and not work.exception():
            return work.result()
        raise _store_down(error, seconds) from error


def _store_down(error: Exception, seconds: float) -> StoreDown:
    cause = f"{type(error).__name__}: {error}" if str(error) else f"no answer in {seconds * 1000:g} ms"
    return StoreDown(f"the store failed ({cause})")
