"""Limits a worker's connections and header sizes. Uvicorn sets no bound until the headers have arrived."""

import asyncio
import resource
from typing import ClassVar

import uvicorn.config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_CONNECTIONS = 1024
OTHER_FILES = 256  # file descriptors kept for everything but connections
HEADER_SECONDS, HEADER_BYTES = 10, 64 << 10
_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
)


class BoundedProtocol(HttpToolsProtocol):
    """Uvicorn's HTTP protocol with limits. At the limit, a new connection evicts the longest idle one."""

    max_connections: ClassVar[int] = MAX_CONNECTIONS
    # Connections that await a request or the rest of one, oldest first, and since when.
    waiting: ClassVar[dict[BoundedProtocol, float]] = {}
    _sweeping: ClassVar[bool] = False
    _unparsed: int | None = 0  # header bytes received so far; None once the headers are complete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self.max_connections:
            (next(iter(self.waiting), self))._evict(_BUSY)
        if not transport.is_closing():
            self._mark_waiting()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._unparsed is not None:
            self._unparsed += len(data)
        super().data_received(data)
        if (self._unparsed or 0) > HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_headers_complete(self) -> None:
        self._unparsed = None
        self._mark_waiting()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._unparsed = 0
        if not self.cycle.response_complete:
            self.waiting.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._mark_waiting()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._mark_waiting()  # the client is not reading its responses
        super().pause_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.waiting.pop(self, None)
        super().connection_lost(exc)

    def _mark_waiting(self) -> None:
        self.waiting.pop(self, None)
        self.waiting[self] = self.loop.time()
        if not BoundedProtocol._sweeping:
            BoundedProtocol._sweeping = True
            self._sweep(self.loop)

    def _evict(self, response: bytes = b"") -> None:
        self.waiting.pop(self, None)
        self.connections.discard(self)
        if self.cycle is None or not self.cycle.response_started:
            self.transport.write(response)
        self.transport.abort() if self.transport.get_write_buffer_size() else self.transport.close()

    @classmethod
    def _sweep(cls, loop: asyncio.AbstractEventLoop) -> None:
        """Closes the connections that have waited too long for their client, and schedules itself again."""
        # One second longer than `BodyReader` waits, so that its 408 is sent first.
        while (
            cls.waiting and loop.time() - cls.waiting[oldest := next(iter(cls.waiting))] > HEADER_SECONDS + 1
        ):
            oldest._evict()
        loop.call_later(0.5, cls._sweep, loop)


def install() -> None:
    """Makes uvicorn use `BoundedProtocol`. BentoML builds uvicorn's config itself."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files != resource.RLIM_INFINITY:
        BoundedProtocol.max_connections = max(min(MAX_CONNECTIONS, files - OTHER_FILES), 16)
    uvicorn.config.HTTP_PROTOCOLS["auto"] = f"{__name__}:BoundedProtocol"
