"""The BentoML service: `bentoml serve seqrank.serving.service:RankingService`."""

import gc
import importlib
import logging
import sys
from typing import TYPE_CHECKING, Any

import seqrank  # noqa: F401  # switches BentoML's telemetry off before it is imported

# isort: split
import bentoml

from seqrank.core.progress import log
from seqrank.serving import wire
from seqrank.serving.environment import Environment

if TYPE_CHECKING:
    from starlette.types import ASGIApp

ENVIRONMENT = Environment.read()


class GatedService(bentoml.Service):
    def to_asgi(self, is_main: bool = True) -> "ASGIApp":
        _import_feast_without_torch()
        from seqrank.serving.gateway import Gateway

        return Gateway(super().to_asgi(is_main), ENVIRONMENT, bentoml.get_current_service)


def _import_feast_without_torch() -> None:
    """Feast loads PyTorch wherever it is installed, which would slow and swell every worker for nothing."""
    if "torch" not in sys.modules:
        sys.modules["torch"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("feast")
        finally:
            del sys.modules["torch"]


@bentoml.service(
    name="seqrank",
    description="Ranks items for a user with the registry's champion.",
    service_class=GatedService,
    workers=ENVIRONMENT.workers,
    http={"host": "127.0.0.1"},
    logging={"access": {"enabled": False}},
)
class RankingService:
    def __init__(self) -> None:
        # Imported here, so that BentoML's supervisor and `bentoml build` load neither Feast nor the models.
        from seqrank.serving.intake import Intake
        from seqrank.serving.ranking import Rankings
        from seqrank.serving.worker import Worker

        log.setLevel(logging.INFO)
        self.worker = Worker(ENVIRONMENT)
        self._rankings, self._intake = Rankings(self.worker), Intake(self.worker)

    @bentoml.on_deployment
    def check() -> None:
        """In the supervisor, which would otherwise restart failing workers for ever."""
        ENVIRONMENT.workspace()

    @bentoml.on_startup
    async def start(self) -> None:
        # Otherwise each full collection would pause requests to scan the libraries' objects.
        gc.freeze()
        self.worker.start()

    @bentoml.on_shutdown
    async def stop(self) -> None:
        await self.worker.stop()

    @bentoml.api
    async def rank(self, request: wire.RankRequest, /) -> dict[str, Any]:
        return await self._rankings.rank(request)

    @bentoml.api
    async def recommend(self, request: wire.RecommendRequest, /) -> dict[str, Any]:
        return await self._rankings.recommend(request)

    @bentoml.api
    async def events(self, request: wire.EventsRequest, /) -> dict[str, Any]:
        return await self._intake.events(request)

    @bentoml.api
    async def impressions(self, request: wire.ImpressionsRequest, /) -> dict[str, Any]:
        return await self._intake.impressions(request)

    @bentoml.api
    async def items(self, request: wire.ItemsRequest, /) -> dict[str, Any]:
        return await self._intake.items(request)

    def status(self) -> dict[str, Any]:
        worker = self.worker
        more = {"failures": worker.failures, "not_durable": worker.weakness, "limits": worker.limits}
        return worker.heartbeat().model_dump() | more

    async def __is_ready__(self) -> bool:
        """A degraded worker is ready: taking every replica out for a store's fault would serve nothing."""
        return self.worker.lineup is not None

    async def __metrics__(self, content: str) -> str:
        return content + self.worker.gauges().text()
