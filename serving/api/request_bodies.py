"""Reading request bodies within a bounded amount of memory and time."""

import asyncio

from starlette.types import Receive

from seqrank.serving.schemas import HttpError

BODY_SECONDS = 10
HELD_BODIES = 32  # of the largest size, that may be on their way at once


class BodyReader:
    """When the room runs out, the body that has been arriving for longest is given up."""

    def __init__(self) -> None:
        self._arriving: dict[asyncio.Timeout, bytearray] = {}
        self._held = 0

    async def read(self, receive: Receive, declared: int, limit: int) -> bytearray:
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(BODY_SECONDS) as timeout:
                self._arriving[timeout] = body
                while more and max(declared, len(body)) <= limit:
                    message = await receive()
                    if timeout not in self._arriving:
                        raise TimeoutError
                    body += (part := message.get("body", b""))
                    self._held += len(part)
                    if more := message.get("more_body", False):
                        self._make_room(HELD_BODIES * limit)
        except TimeoutError:
            if timeout not in self._arriving:
                raise HttpError(503, "Too many large bodies are on their way. Try again shortly.") from None
            raise HttpError(408, f"did not arrive within {BODY_SECONDS} s.", "body") from None
        finally:
            self._held -= len(self._arriving.pop(timeout, b""))
        if max(declared, len(body)) > limit:
            raise HttpError(413, f"is larger than the limit of {limit:,} bytes.", "body")
        return body

    def _make_room(self, room: int) -> None:
        while self._held > room:
            timeout = next(each for each, body in self._arriving.items() if body)
            self._held -= len(body := self._arriving.pop(timeout))
            body.clear()
            if not timeout.expired():
                timeout.reschedule(0)
