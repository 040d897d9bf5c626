"""The BentoML service: `bentoml serve seqrank.serving.service:RankingService`."""

import gc
import importlib
import logging
import sys
from typing import TYPE_CHECKING, Any, ClassVar

import seqrank  # noqa: F401  # switches BentoML's telemetry off before it is imported

# isort: split
import bentoml

from seqrank.core.gc_tuning import collect_less_often
from seqrank.core.progress import log
from seqrank.serving import schemas
from seqrank.serving.parent_watchdog import declare_supervisor, end_with_supervisor
from seqrank.serving.settings import ServiceSettings

if TYPE_CHECKING:
    from starlette.types import ASGIApp


class GatedService(bentoml.Service):
    def to_asgi(self, is_main: bool = True) -> ASGIApp:
        if not self.inner.settings.smoke_test_bundle:
            _take_over_the_process()
        from seqrank.serving.api.middleware import Gateway

        return Gateway(super().to_asgi(is_main), self.inner.settings, bentoml.get_current_service)


def _take_over_the_process() -> None:
    end_with_supervisor()
    log.setLevel(logging.INFO)
    # A thread that loads a model would otherwise hold a request up for 5 ms at each of its many yields.
    sys.setswitchinterval(0.0005)
    collect_less_often()
    importlib.import_module("seqrank.serving.runtime.worker")
    importlib.import_module("seqrank.serving.api.connection_limits").install()
    gc.freeze()  # or each full collection would pause requests to scan the libraries' objects


class _Service:
    settings: ClassVar[ServiceSettings]

    def __init__(self) -> None:
        # Imported here, so that BentoML's supervisor and `bentoml build` load neither Feast nor the models.
        from seqrank.serving.api.event_handlers import EventHandlers
        from seqrank.serving.api.rank_handlers import RankHandlers
        from seqrank.serving.runtime.worker import Worker

        self.worker = Worker(self.settings)
        self._rankings, self._intake = RankHandlers(self.worker), EventHandlers(self.worker)

    @bentoml.on_deployment
    def supervise() -> None:
        """Runs in the supervisor, which would restart workers without a workspace for ever."""
        ServiceSettings.read().workspace()
        declare_supervisor()

    @bentoml.on_startup
    async def start(self) -> None:
        self.worker.start()

    @bentoml.on_shutdown
    async def stop(self) -> None:
        await self.worker.stop()

    @bentoml.api
    async def rank(self, request: schemas.RankRequest, /) -> dict[str, Any]:
        return await self._rankings.rank(request)

    @bentoml.api
    async def recommend(self, request: schemas.RecommendRequest, /) -> dict[str, Any]:
        return await self._rankings.recommend(request)

    @bentoml.api
    async def events(self, request: schemas.EventsRequest, /) -> dict[str, Any]:
        return await self._intake.events(request)

    @bentoml.api
    async def impressions(self, request: schemas.ImpressionsRequest, /) -> dict[str, Any]:
        return await self._intake.impressions(request)

    @bentoml.api
    async def items(self, request: schemas.ItemsRequest, /) -> dict[str, Any]:
        return await self._intake.items(request)

    def status(self) -> dict[str, Any]:
        worker = self.worker
        more: dict[str, Any] = {
            "failures": worker.failures,
            "not_durable": worker.durability_warning,
            "limits": worker.limits,
        }
        more["data_loss"] = worker.loss_detector.loss and worker.loss_detector.loss.message
        return worker.heartbeat().model_dump() | more

    async def __is_ready__(self) -> bool:
        """A degraded worker is ready: taking every replica out for a store's fault would serve nothing."""
        return self.worker.loaded is not None

    async def __metrics__(self, content: str) -> str:
        return content + self.worker.gauges().text()


def service_for(settings: ServiceSettings) -> Any:
    return bentoml.service(
        type("RankingService", (_Service,), {"settings": settings, "__module__": __name__}),
        name="seqrank",
        description="Ranks items for a user with the registry's champion.",
        service_class=GatedService,
        workers=settings.workers,
        http={"host": "127.0.0.1"},
        logging={"access": {"enabled": False}},
        metrics={"enabled": not settings.smoke_test_bundle},
    )


RankingService = service_for(ServiceSettings.read())
