"""Lists the POST endpoints with their access level and models, and builds the OpenAPI document."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from seqrank.serving import schemas

Access = Literal["read", "write"]


class Endpoint(NamedTuple):
    name: str  # of the service's method
    access: Access
    request: type[BaseModel]
    response: type[BaseModel]
    summary: str


ENDPOINTS = {
    f"/{endpoint.name}": endpoint
    for endpoint in (
        Endpoint("rank", "read", schemas.RankRequest, schemas.Ranking, "Rank the given items for a user"),
        Endpoint(
            "recommend",
            "read",
            schemas.RecommendRequest,
            schemas.Ranking,
            "Draw items for a user, and rank them",
        ),
        Endpoint("events", "write", schemas.EventsRequest, schemas.Accepted, "Record what users did"),
        Endpoint(
            "impressions",
            "write",
            schemas.ImpressionsRequest,
            schemas.Accepted,
            "Record what users were shown",
        ),
        Endpoint(
            "items",
            "write",
            schemas.ItemsRequest,
            schemas.Accepted,
            "Add items, change them, or take them off sale",
        ),
        Endpoint(
            "identify",
            "write",
            schemas.IdentifyRequest,
            schemas.Identified,
            "Give a visitor's history to the user who has signed in",
        ),
    )
}
_SEEN = {"user_id": "u7", "item_id": "i2"}
EXAMPLES = {
    "rank": {
        "user_id": "u7",
        "item_ids": ["i1", "i2"],
        "context": {},
        "top_k": None,
        "timestamp": None,
        "objective": None,
        "filter": {"item_id": {"not": ["i9"]}},
        "boost": [{"where": {"item_id": ["i2"]}, "factor": 1.5}],
        "max_per": None,
    },
    "recommend": {
        "user_id": "u7",
        "top_k": 10,
        "objective": None,
        "anchor_items": ["i1"],
        "exclude_seen": True,
        "filter": {"price": {"max": 20}},
        "boost": [{"where": {"brand": ["b2"]}, "factor": 1.5}],
        "max_per": {"category": 2},
        "explore": 0.1,
    },
    "events": {"events": [_SEEN | {"timestamp": "2024-01-15T09:30:00Z", "behavior": "buy", "value": 19.9}]},
    "impressions": {"impressions": [_SEEN | {"timestamp": 1705310990, "request_id": "5f0c", "position": 0}]},
    "items": {"items": [{"item_id": "i9000", "price": 19.9}, {"item_id": "i3", "available": False}]},
    "identify": {"anonymous_id": "s1", "user_id": "u7"},
}
PROBLEMS = {
    400: "The body is not JSON.",
    401: "The API key is missing or wrong.",
    403: "The service is closed to this caller.",
    408: "The body took too long to arrive.",
    413: "The body is too large.",
    422: "A value is wrong, or past a limit. `field` names it.",
    503: "Overloaded, no champion yet, or the journal takes no writes. Try again after Retry-After.",
}


def openapi() -> dict[str, Any]:
    """Returns the OpenAPI 3.1 document. Unlike BentoML's, it has the keys, errors and examples."""
    models: set[type[BaseModel]] = {
        schemas.Problem,
        *(model for each in ENDPOINTS.values() for model in (each.request, each.response)),
    }
    keyed: list[tuple[type[BaseModel], JsonSchemaMode]] = [
        (model, "validation") for model in sorted(models, key=lambda model: model.__name__)
    ]
    references, defined = models_json_schema(keyed, ref_template="#/components/schemas/{model}")

    def content(model: type[BaseModel], **more: object) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": references[model, "validation"], **more}}}

    problems = {
        str(status): {"description": text, **content(schemas.Problem)} for status, text in PROBLEMS.items()
    }
    paths = {
        path: {
            "post": {
                "operationId": endpoint.name,
                "summary": endpoint.summary,
                "security": [{f"{endpoint.access}_key": []}, {}],
                "requestBody": {
                    "required": True,
                    **content(endpoint.request, example=EXAMPLES[endpoint.name]),
                },
                "responses": {"200": {"description": "Done.", **content(endpoint.response)}, **problems},
            }
        }
        for path, endpoint in ENDPOINTS.items()
    }
    keys = {f"{access}_key": {"type": "http", "scheme": "bearer"} for access in ("read", "write")}
    return {
        "openapi": "3.1.0",
        "info": {"title": "seqrank", "version": "1"},
        "paths": paths,
        "components": {"schemas": defined["$defs"], "securitySchemes": keys},
    }
