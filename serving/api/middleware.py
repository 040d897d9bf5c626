"""The ASGI middleware that checks a request before BentoML routes it to an API method.

A request passes, in order: `UnknownPathFilter`; BentoML's metrics, tracing, access log and timeout;
`RequestGuard`; and BentoML's router. So BentoML also records the requests that the guard rejects.
"""

import asyncio
import hmac
from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqrank.serving.api.endpoints import ENDPOINTS, Access, Endpoint, openapi
from seqrank.serving.api.request_bodies import BodyReader
from seqrank.serving.api.responses import error_response, invalid_body, json_response
from seqrank.serving.schemas import HttpError
from seqrank.serving.settings import ServiceSettings

if TYPE_CHECKING:
    from seqrank.serving.runtime.worker import Worker

# BentoML answers these itself. Its other pages stay closed, since they load scripts from other hosts.
BENTOML_PATHS = {"/livez", "/healthz", "/readyz", "/metrics", "/schema.json"}
OPENAPI_PATHS = {"/", "/openapi.json", "/docs.json"}
STATUS_PATH, UNKNOWN_PATH = "/status", "/unknown"
KNOWN_PATHS = {*ENDPOINTS, *BENTOML_PATHS, *OPENAPI_PATHS, STATUS_PATH}
VALIDATED_BODY = "seqrank.validated_body"  # its key in the ASGI scope


class UnknownPathFilter:
    """Renames every unknown path to `/unknown`.

    BentoML's metrics have a time series for each path, so callers could otherwise grow them without limit.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "path" in scope and scope["path"] not in KNOWN_PATHS:
            scope = {**scope, "path": UNKNOWN_PATH}
        await self._app(scope, receive, send)


class RequestGuard:
    """Checks the API key, reads and validates the body, and sheds load. It also answers the GET pages."""

    def __init__(self, app: ASGIApp, settings: ServiceSettings, worker: Callable[[], Worker]) -> None:
        self._app, self._settings, self._worker = app, settings, worker
        self._in_flight, self._bodies, self._openapi = Counter[Access](), BodyReader(), openapi()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in BENTOML_PATHS:
            return await self._app(scope, receive, send)
        started, endpoint = perf_counter(), ENDPOINTS.get(scope["path"])
        # The response is buffered, so that a client that reads slowly does not count as a request in flight.
        response: list[Message] = []

        async def buffer(message: Message) -> None:
            response.append(message)

        try:
            if endpoint:
                await self._post(endpoint, scope, receive, buffer)
            else:
                await json_response(self._page(scope))(scope, receive, buffer)
        except Exception as error:
            response.clear()
            await error_response(error)(scope, receive, buffer)
        for message in response:
            await send(message)
        if endpoint:
            # On the event loop's next turn, by which time the response has been written.
            record, seconds = self._worker().record_request, perf_counter() - started
            asyncio.get_running_loop().call_soon(record, endpoint.name, response[0]["status"], seconds)

    def _page(self, scope: Scope) -> dict[str, Any]:
        if (path := scope["path"]) != STATUS_PATH and path not in OPENAPI_PATHS:
            raise HttpError(404, f"There is no such path. The endpoints are {', '.join(ENDPOINTS)}.")
        _require_method(scope, "GET")
        if path in OPENAPI_PATHS:
            return self._openapi
        self._authorize(scope, dict(scope["headers"]), "read")
        return self._worker().status()

    async def _post(self, endpoint: Endpoint, scope: Scope, receive: Receive, send: Send) -> None:
        _require_method(scope, "POST")
        headers = dict(scope["headers"])
        self._authorize(scope, headers, endpoint.access)
        limits = self._worker().limits
        body = await self._bodies.read(receive, int(headers.get(b"content-length", 0)), limits.max_body_bytes)
        # Reads and writes are counted separately, so that a stalled journal cannot shed rankings.
        if self._in_flight[endpoint.access] >= limits.max_waiting:
            raise HttpError(503, "The service is overloaded. Try again shortly.")
        try:
            validated = endpoint.request.model_validate_json(body)
        except ValidationError as error:
            raise invalid_body(error) from None
        # A body is JSON whatever its Content-Type says, so BentoML is not shown that header.
        kept = [header for header in scope["headers"] if header[0] != b"content-type"]
        self._in_flight[endpoint.access] += 1
        try:
            await self._app({**scope, "headers": kept, VALIDATED_BODY: validated}, receive, send)
        finally:
            self._in_flight[endpoint.access] -= 1

    def _authorize(self, scope: Scope, headers: dict[bytes, bytes], access: Access) -> None:
        settings = self._settings
        if not settings.has_keys:
            # This checks the address that was called, so it holds however the service was started.
            if reason := settings.closed_to((scope.get("server") or ("",))[0]):
                raise HttpError(403, reason)
            if b"origin" in headers and not settings.no_auth:
                raise HttpError(403, "Without API keys the service does not answer web pages.")
            return
        key = settings.read_key if access == "read" else settings.write_key
        if key is None:
            raise HttpError(
                403, f"The service was started without a {access} key, so this endpoint is closed."
            )
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        given = token if scheme.lower() == b"bearer" else headers.get(b"x-api-key", b"")
        if not hmac.compare_digest(given.strip(), key.encode()):
            raise HttpError(401, f"This endpoint needs the {access} key, as `Authorization: Bearer KEY`.")


def _require_method(scope: Scope, method: str) -> None:
    if scope["method"] != method:
        raise HttpError(405, f"Use {method}.", headers={"Allow": method})
