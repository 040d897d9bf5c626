"""A worker behind its gateway, in this process: quick to start, and it does nothing unless it is told to."""

import asyncio
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

from typer.testing import CliRunner

from seqrank.cli.main import app
from seqrank.components.publish import publish
from seqrank.serving.api.event_handlers import EventHandlers
from seqrank.serving.api.middleware import Gateway
from seqrank.serving.api.rank_handlers import RankHandlers
from seqrank.serving.runtime.worker import Worker
from seqrank.serving.settings import ServiceSettings
from tests.serving.sites import Answer
from tests.workspaces import make_dataset

USERS = [f"u{number}" for number in range(100)]


class Service:
    def __init__(self, workspace):
        self.worker, self.run = (
            Worker(ServiceSettings(str(workspace))),
            asyncio.new_event_loop().run_until_complete,
        )
        owners = dict.fromkeys(("rank", "recommend"), RankHandlers(self.worker))
        owners |= dict.fromkeys(("events", "impressions", "items"), EventHandlers(self.worker))
        apis = {
            name: SimpleNamespace(func=lambda _, request, call=getattr(owner, name): call(request))  # noqa: B008
            for name, owner in owners.items()
        }
        service = SimpleNamespace(worker=self.worker, bento_service=SimpleNamespace(apis=apis))
        self._gateway = Gateway(None, ServiceSettings(str(workspace)), lambda: service)
        self.refresh()

    def refresh(self):
        """What the background tasks do."""
        self.run(self.worker._reload())
        self.run(self.worker._follow())

    @property
    def watermark(self):
        return self.worker.loaded.features.consumer.published.watermark

    def post(self, path, body):
        scope, sent = (
            {"type": "http", "method": "POST", "path": path, "headers": [], "server": ("::1", 1)},
            [],
        )

        async def receive():
            return {"body": json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        self.run(self._gateway(scope, receive, send))
        return Answer(sent[0]["status"], json.loads(sent[1]["body"]), dict(sent[0]["headers"]))

    def record(self, table, *rows):
        answer = self.post(f"/{table}", {table: rows})
        assert answer.status == 200, answer.body
        return answer.body

    def recommended(self, user_id, top_k=10, **more):
        return list(self.post("/recommend", {"user_id": user_id, "top_k": top_k, **more}).scores)

    def top_items(self, users=USERS):
        return [self.recommended(user_id, 1)[0] for user_id in users]


def load(config):
    """A run up to its training."""
    folder = Path(tempfile.mkdtemp(dir=Path(config.workdir).parent))
    dataset = make_dataset(config, folder)
    publish(config, folder / "manifest", folder / "dataset", folder / "published")
    return dataset


def seqrank(config_or_workspace, *arguments):
    workdir = str(getattr(config_or_workspace, "workdir", config_or_workspace))
    return CliRunner().invoke(app, [*arguments, "--workdir", workdir], catch_exceptions=False)
