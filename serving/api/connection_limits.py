"""Limits on a worker's connections, which uvicorn leaves unbounded until a request's headers are whole."""

import asyncio
import resource
from typing import ClassVar

import uvicorn.config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_CONNECTIONS = 1024
OTHER_FILES = 256  # that a worker needs open besides
HEADER_SECONDS, HEADER_BYTES = 10, 64 << 10
_BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
)


class BoundedProtocol(HttpToolsProtocol):
    """At the limit, a new connection takes the place of the one that has waited longest for its caller."""

    most: ClassVar[int] = MOST_CONNECTIONS
    # Connections that await a request or the rest of one, oldest first, and since when.
    waiting: ClassVar[dict[BoundedProtocol, float]] = {}
    _sweeping: ClassVar[bool] = False
    _unparsed: int | None = 0  # bytes since the last request, until the next one's headers are whole

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self.most:
            (next(iter(self.waiting), self))._turn_away(_BUSY)
        if not transport.is_closing():
            self._wait()

    def data_received(self, data: bytes | memoryview) -> None:
        if self._unparsed is not None:
            self._unparsed += len(data)
        super().data_received(data)
        if (self._unparsed or 0) > HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_headers_complete(self) -> None:
        self._unparsed = None
        self._wait()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._unparsed = 0
        if not self.cycle.response_complete:
            self.waiting.pop(self, None)
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline:
            self._wait()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._wait()  # for a caller that does not read its answers
        super().pause_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.waiting.pop(self, None)
        super().connection_lost(exc)

    def _wait(self) -> None:
        self.waiting.pop(self, None)
        self.waiting[self] = self.loop.time()
        if not BoundedProtocol._sweeping:
            BoundedProtocol._sweeping = True
            self._sweep(self.loop)

    def _turn_away(self, farewell: bytes = b"") -> None:
        self.waiting.pop(self, None)
        self.connections.discard(self)
        if self.cycle is None or not self.cycle.response_started:
            self.transport.write(farewell)
        self.transport.abort() if self.transport.get_write_buffer_size() else self.transport.close()

    @classmethod
    def _sweep(cls, loop: asyncio.AbstractEventLoop) -> None:
        """One timer for all, since one for each request would slow every request down."""
        # A second more than the gateway gives a body, so that its answer comes first.
        while (
            cls.waiting and loop.time() - cls.waiting[oldest := next(iter(cls.waiting))] > HEADER_SECONDS + 1
        ):
            oldest._turn_away()
        loop.call_later(0.5, cls._sweep, loop)


def install() -> None:
    """BentoML makes uvicorn's config itself, and leaves the protocol on "auto"."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if files != resource.RLIM_INFINITY:
        BoundedProtocol.most = max(min(MOST_CONNECTIONS, files - OTHER_FILES), 16)
    uvicorn.config.HTTP_PROTOCOLS["auto"] = f"{__name__}:BoundedProtocol"
