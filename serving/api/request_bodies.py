"""Reads request bodies within a bounded amount of memory and time."""

import asyncio

from starlette.types import Receive

from seqrank.serving.schemas import HttpError

BODY_SECONDS = 10
MAX_BUFFERED_BODIES = 32  # unfinished bodies may take as much memory as this many of the largest


class BodyReader:
    """Reads a worker's request bodies. When memory runs short, it drops the oldest unfinished one."""

    def __init__(self) -> None:
        self._arriving: dict[asyncio.Timeout, bytearray] = {}
        self._buffered_bytes = 0

    async def read(self, receive: Receive, declared: int, limit: int) -> bytearray:
        """Returns the body. `declared` is the Content-Length, and `limit` the largest size allowed."""
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(BODY_SECONDS) as timeout:
                self._arriving[timeout] = body
                while more and max(declared, len(body)) <= limit:
                    message = await receive()
                    if timeout not in self._arriving:
                        raise TimeoutError
                    body += (part := message.get("body", b""))
                    self._buffered_bytes += len(part)
                    if more := message.get("more_body", False):
                        self._evict_down_to(MAX_BUFFERED_BODIES * limit)
        except TimeoutError:
            if timeout not in self._arriving:
                raise HttpError(503, "Too many large bodies are on their way. Try again shortly.") from None
            raise HttpError(408, f"did not arrive within {BODY_SECONDS} s.", "body") from None
        finally:
            self._buffered_bytes -= len(self._arriving.pop(timeout, b""))
        if max(declared, len(body)) > limit:
            raise HttpError(413, f"is larger than the limit of {limit:,} bytes.", "body")
        return body

    def _evict_down_to(self, budget: int) -> None:
        while self._buffered_bytes > budget:
            timeout = next(each for each, body in self._arriving.items() if body)
            self._buffered_bytes -= len(body := self._arriving.pop(timeout))
            body.clear()
            if not timeout.expired():
                timeout.reschedule(0)
