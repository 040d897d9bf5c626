"""A worker and its request guard in this process. It starts quickly, and runs no background tasks."""

import asyncio
import json
import tempfile
from pathlib import Path

from typer.testing import CliRunner

from seqrank.cli.main import app
from seqrank.components.publish import publish
from seqrank.serving.api.endpoints import ENDPOINTS
from seqrank.serving.api.event_handlers import EventHandlers
from seqrank.serving.api.middleware import VALIDATED_BODY, RequestGuard
from seqrank.serving.api.rank_handlers import RankHandlers
from seqrank.serving.api.responses import respond
from seqrank.serving.runtime.worker import Worker
from seqrank.serving.settings import ServiceSettings
from tests.serving.sites import Answer
from tests.workspaces import make_dataset

USERS = [f"u{number}" for number in range(100)]


def guarded(worker):
    """The real guard and handlers, without BentoML's router between them."""
    handlers = {"read": RankHandlers(worker), "write": EventHandlers(worker)}

    async def route(scope, receive, send):
        endpoint = ENDPOINTS[scope["path"]]
        response = await respond(getattr(handlers[endpoint.access], endpoint.name)(scope[VALIDATED_BODY]))
        await response(scope, receive, send)

    return RequestGuard(route, ServiceSettings(str(worker.workspace)), lambda: worker)


async def post(app, path, body):
    """Calls an ASGI app without a socket."""
    scope, sent = {"type": "http", "method": "POST", "path": path, "headers": [], "server": ("::1", 1)}, []

    async def receive():
        return {"body": json.dumps(body).encode()}

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    return Answer(sent[0]["status"], json.loads(sent[1]["body"]), dict(sent[0]["headers"]))


class Service:
    def __init__(self, workspace):
        self.worker = Worker(ServiceSettings(str(workspace)))
        self.run, self._app = asyncio.new_event_loop().run_until_complete, guarded(self.worker)
        self.refresh()

    def refresh(self):
        """Loads new models and reads the journal, as the background tasks would."""
        self.run(self.worker._reload())
        self.run(self.worker._follow())

    @property
    def watermark(self):
        return self.worker.loaded.features.consumer.published.watermark

    def post(self, path, body):
        return self.run(post(self._app, path, body))

    def record(self, table, *rows):
        answer = self.post(f"/{table}", {table: rows})
        assert answer.status == 200, answer.body
        return answer.body

    def recommended(self, user_id, top_k=10, **more):
        return list(self.post("/recommend", {"user_id": user_id, "top_k": top_k, **more}).scores)

    def top_items(self, users=USERS):
        return [self.recommended(user_id, 1)[0] for user_id in users]


def load(config):
    """Ingests, builds features and publishes them, without training."""
    folder = Path(tempfile.mkdtemp(dir=Path(config.workdir).parent))
    dataset = make_dataset(config, folder)
    publish(config, folder / "manifest", folder / "dataset", folder / "published")
    return dataset


def seqrank(config_or_workspace, *arguments):
    workdir = str(getattr(config_or_workspace, "workdir", config_or_workspace))
    return CliRunner().invoke(app, [*arguments, "--workdir", workdir], catch_exceptions=False)
