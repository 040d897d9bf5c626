"""Builds the service's JSON responses, for results and for errors."""

from collections.abc import Awaitable, Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json
from starlette.responses import Response

from seqrank.core.progress import log
from seqrank.serving.schemas import HttpError

_ERROR_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


async def respond(handling: Awaitable[Any]) -> Response:
    """Awaits a handler, and returns its result or its error as a response.

    BentoML would hide the message of a 503, and log a traceback for every bad request.
    """
    try:
        return json_response(await handling)
    except Exception as error:
        return error_response(error)


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def error_response(error: Exception) -> Response:
    """Returns the response for an `HttpError`. Any other error is logged, and becomes a 500."""
    if not isinstance(error, HttpError):
        log.error("A request failed", exc_info=error)
        error = HttpError(500, "The service failed. Its log has the cause.")
    headers = _ERROR_HEADERS.get(error.status, {}) | error.headers
    return json_response({"error": str(error), "field": error.field}, error.status, headers)


def invalid_body(error: ValidationError) -> HttpError:
    """Turns pydantic's first error into a 400 or a 422 that names the field."""
    faults = error.errors(include_url=False, include_context=False, include_input=False)
    if faults[0]["type"] == "json_invalid":
        return HttpError(400, f"{faults[0]['msg']}.", "body")
    field = _field_path(faults[0]["loc"])
    # A value that fits no member of a union has one error for each member. An error about the value's
    # content is more useful than one about its type.
    own = [fault for fault in faults[:8] if _field_path(fault["loc"]) == field]
    fault = next((each for each in own if not each["type"].endswith("_type")), own[0])
    message = "holds a control character" if fault["type"] == "string_pattern_mismatch" else fault["msg"]
    return HttpError(422, f"{message}.", field or "body")


def _field_path(location: tuple[int | str, ...]) -> str:
    """Returns a path such as `events[3].timestamp`, without pydantic's names for the members of unions."""
    path = ""
    for part in location:
        if (path and str(part).startswith(("constrained-", "list[", "literal["))) or part in ("int", "bool"):
            break
        path += f"[{part}]" if isinstance(part, int) else f".{part[:100]}"
    return path.lstrip(".")
