"""Defines the BentoML service: `bentoml serve seqrank.serving.service:RankingService`."""

import gc
import importlib
import logging
import os
import sys
from typing import Any, ClassVar

import seqrank  # noqa: F401  # switches BentoML's telemetry off before it is imported

# isort: split
import bentoml
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp

from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.progress import log
from seqrank.serving import schemas
from seqrank.serving.api.middleware import VALIDATED_BODY, RequestGuard, UnknownPathFilter
from seqrank.serving.api.responses import respond
from seqrank.serving.parent_watchdog import exit_with_supervisor, record_supervisor_pid
from seqrank.serving.settings import ServiceSettings

BENTOML_CONFIG_VARIABLES = ("BENTOML_CONFIG", "BENTOML_CONFIG_OPTIONS", "BENTOML_CONFIG_OVERRIDES")


class _ValidatedInput(bentoml.IODescriptor):
    # Gives an API method the body that `RequestGuard` has read and validated.

    @classmethod
    async def from_http_request(cls, request: Request, serde: Any) -> Any:
        return request.scope[VALIDATED_BODY]

    @classmethod
    def model_json_schema(cls, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Returns the schema for BentoML's client, in which rows are plain objects.

        Of an object with `properties`, the client sends only those. It would drop attributes and context.
        """
        schema = super().model_json_schema(*args, **kwargs)
        for definition in schema.get("$defs", {}).values():
            if definition.get("additionalProperties"):
                definition.pop("properties", None)
        return schema


class RankInput(_ValidatedInput, schemas.RankRequest): ...


class RecommendInput(_ValidatedInput, schemas.RecommendRequest): ...


class EventsInput(_ValidatedInput, schemas.EventsRequest): ...


class ImpressionsInput(_ValidatedInput, schemas.ImpressionsRequest): ...


class ItemsInput(_ValidatedInput, schemas.ItemsRequest): ...


class IdentifyInput(_ValidatedInput, schemas.IdentifyRequest): ...


class _ServiceMethods:
    """The API methods and lifecycle hooks. BentoML makes one instance in each worker process."""

    settings: ClassVar[ServiceSettings]

    def __init__(self) -> None:
        # Imported here, so that BentoML's supervisor and `bentoml build` load neither Feast nor the models.
        from seqrank.serving.api.event_handlers import EventHandlers
        from seqrank.serving.api.rank_handlers import RankHandlers
        from seqrank.serving.runtime.worker import Worker

        self.worker = Worker(self.settings)
        self._reads, self._writes = RankHandlers(self.worker), EventHandlers(self.worker)

    @bentoml.on_deployment
    def prepare_supervisor() -> None:
        """Fails early if no workspace is set. The supervisor would restart failing workers for ever."""
        ServiceSettings.read().workspace()
        record_supervisor_pid()

    @bentoml.on_startup
    async def start(self) -> None:
        self.worker.start()

    @bentoml.on_shutdown
    async def stop(self) -> None:
        await self.worker.stop()

    @bentoml.api(output_spec=dict)
    async def rank(self, request: RankInput, /) -> Response:
        return await respond(self._reads.rank(request))

    @bentoml.api(output_spec=dict)
    async def recommend(self, request: RecommendInput, /) -> Response:
        return await respond(self._reads.recommend(request))

    @bentoml.api(output_spec=dict)
    async def events(self, request: EventsInput, /) -> Response:
        return await respond(self._writes.events(request))

    @bentoml.api(output_spec=dict)
    async def impressions(self, request: ImpressionsInput, /) -> Response:
        return await respond(self._writes.impressions(request))

    @bentoml.api(output_spec=dict)
    async def items(self, request: ItemsInput, /) -> Response:
        return await respond(self._writes.items(request))

    @bentoml.api(output_spec=dict)
    async def identify(self, request: IdentifyInput, /) -> Response:
        return await respond(self._writes.identify(request))

    async def __is_ready__(self) -> bool:
        """A worker with a model is ready even if the store is down, or no replica would serve then."""
        return self.worker.loaded is not None

    async def __metrics__(self, content: str) -> str:
        return content + self.worker.gauges().text()


class _BentoService(bentoml.Service):
    def to_asgi(self, is_main: bool = True) -> ASGIApp:
        """Builds the app. BentoML calls this in each worker process, before it starts uvicorn."""
        if not self.inner.settings.smoke_test_bundle:
            _configure_worker_process()
        return UnknownPathFilter(super().to_asgi(is_main))


def _configure_worker_process() -> None:
    exit_with_supervisor()
    log.setLevel(logging.INFO)
    # By default a request waits 5 ms for the GIL, many times over, while another thread loads a model.
    sys.setswitchinterval(0.0005)
    collect_less_often()
    importlib.import_module("seqrank.serving.runtime.worker")
    importlib.import_module("seqrank.serving.api.connection_limits").install()
    gc.freeze()  # otherwise each full collection pauses requests to scan the libraries' objects


def create_service(settings: ServiceSettings) -> Any:
    """Returns the BentoML service for these settings. BentoML's own configuration can override it."""
    # BentoML builds spans even when nothing exports them. Only its configuration can switch tracing on,
    # so without any, every URL is excluded.
    configured = any(os.environ.get(name) for name in BENTOML_CONFIG_VARIABLES)
    service = bentoml.service(
        type("RankingService", (_ServiceMethods,), {"settings": settings, "__module__": __name__}),
        name="seqrank",
        description="Ranks items for a user with the registry's champion.",
        service_class=_BentoService,
        workers=settings.workers,
        http={"host": "127.0.0.1"},
        logging={"access": {"enabled": False}},
        metrics={"enabled": not settings.smoke_test_bundle},
        tracing={"excluded_urls": [] if configured else [".*"]},
    )
    service.add_asgi_middleware(
        RequestGuard, settings=settings, worker=lambda: bentoml.get_current_service().worker
    )
    return service


RankingService = create_service(ServiceSettings.read())
