"""The service's front door: keys, limits, shedding and errors.

It calls the service's API methods itself. BentoML's own route would add tracing that costs about as much
as the model, and would accept multipart bodies and log a traceback for every bad request.
"""

import asyncio
import hmac
from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.types import ASGIApp, Receive, Scope, Send

from seqrank.core.progress import log
from seqrank.serving.api.endpoints import ENDPOINTS, Access, Endpoint, openapi
from seqrank.serving.api.request_bodies import BodyReader
from seqrank.serving.runtime import prometheus
from seqrank.serving.schemas import HttpError
from seqrank.serving.settings import ServiceSettings

# All else of BentoML's stays shut: its index page loads scripts from other hosts.
PASSED_ON = {"/livez", "/healthz", "/readyz", "/metrics", "/schema.json"}
_EXTRA_HEADERS = {
    401: (b"www-authenticate", b"Bearer"),
    408: (b"connection", b"close"),
    503: (b"retry-after", b"1"),
}


class Gateway:
    def __init__(self, app: ASGIApp, settings: ServiceSettings, service: Callable[[], Any]) -> None:
        self._app, self._settings, self._service = app, settings, service
        self._waiting, self._bodies = Counter[Access](), BodyReader()
        self._pages = dict.fromkeys(("/", "/openapi.json", "/docs.json"), openapi())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PASSED_ON:
            return await self._app(scope, receive, send)
        started, endpoint = perf_counter(), ENDPOINTS.get(scope["path"])
        try:
            status, answer = (
                200,
                await (self._post(endpoint, scope, receive) if endpoint else self._get(scope)),
            )
        except HttpError as refusal:
            status, answer = refusal.status, {"error": str(refusal), "field": refusal.field}
        except Exception:
            log.exception("A request to %s failed", endpoint.name if endpoint else "a page")
            status, answer = 500, {"error": "The service failed. Its log has the cause.", "field": None}
        body = to_json(answer)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status == 405:
            headers.append((b"allow", b"POST" if endpoint else b"GET"))
        elif status in _EXTRA_HEADERS:
            headers.append(_EXTRA_HEADERS[status])
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
        if endpoint:
            # Later, since the loop writes the answer out only once this returns.
            asyncio.get_running_loop().call_soon(_account, endpoint.name, status, perf_counter() - started)

    async def _get(self, scope: Scope) -> Any:
        if (path := scope["path"]) != "/status" and path not in self._pages:
            raise HttpError(404, f"There is no such path. The endpoints are {', '.join(ENDPOINTS)}.")
        if scope["method"] != "GET":
            raise HttpError(405, "Use GET.")
        if path in self._pages:
            return self._pages[path]
        self._admit(scope, dict(scope["headers"]), "read")
        return self._service().status()

    async def _post(self, endpoint: Endpoint, scope: Scope, receive: Receive) -> Any:
        if scope["method"] != "POST":
            raise HttpError(405, "Use POST.")
        headers, service = dict(scope["headers"]), self._service()
        self._admit(scope, headers, endpoint.access)
        limits = service.worker.limits
        body = await self._bodies.read(receive, int(headers.get(b"content-length", 0)), limits.max_body_bytes)
        # Reads and writes are counted apart, so that a stalled journal cannot shed rankings.
        if self._waiting[endpoint.access] >= limits.max_waiting:
            raise HttpError(503, "The service is overloaded. Try again shortly.")
        self._waiting[endpoint.access] += 1
        try:
            request = endpoint.request.model_validate_json(body)
            return await service.bento_service.apis[endpoint.name].func(service, request)
        except ValidationError as error:
            raise _refusal(error) from None
        finally:
            self._waiting[endpoint.access] -= 1

    def _admit(self, scope: Scope, headers: dict[bytes, bytes], access: Access) -> None:
        settings = self._settings
        if not settings.keyed:
            # By the address that was called, so that it holds however the service was started.
            if closed := settings.closed_to((scope.get("server") or ("",))[0]):
                raise HttpError(403, closed)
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


def _account(endpoint: str, status: int, seconds: float) -> None:
    prometheus.REQUESTS.labels(endpoint, status).observe(seconds)


def _refusal(error: ValidationError) -> HttpError:
    faults = error.errors(include_url=False, include_context=False, include_input=False)
    if faults[0]["type"] == "json_invalid":
        return HttpError(400, f"{faults[0]['msg']}.", "body")
    field = _path(faults[0]["loc"])
    # A value that fits no member of a union has one fault for each. One about its content says the most.
    own = [fault for fault in faults[:8] if _path(fault["loc"]) == field]
    fault = next((each for each in own if not each["type"].endswith("_type")), own[0])
    message = "holds a control character" if fault["type"] == "string_pattern_mismatch" else fault["msg"]
    return HttpError(422, f"{message}.", field or "body")


def _path(location: tuple[int | str, ...]) -> str:
    """Such as `events[3].timestamp`, without pydantic's names for the members of unions."""
    path = ""
    for part in location:
        if (path and str(part).startswith(("constrained-", "list[", "literal["))) or part in ("int", "bool"):
            break
        path += f"[{part}]" if isinstance(part, int) else f".{part[:100]}"
    return path.lstrip(".")
