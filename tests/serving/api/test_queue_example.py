"""The manual's example of feeding /events from a queue, on a real Redis and the service's own handlers."""

import json

import httpx
import pytest

from seqrank.core.workspace.manifest import Manifest
from seqrank.ingest.log.journal_import import live_rows
from tests.cli.manual import example
from tests.safety.service import Service
from tests.servers import redis_running
from tests.serving.sites import Site


def test_the_forwarder_survives_an_outage_and_a_bad_event(trained, tmp_path):
    workspace, script, is_up = Site(trained, tmp_path).workspace, {}, iter([True, True, False])
    service = Service(workspace)
    exec(example("docs/sources.md", "xreadgroup", "python"), script)

    def answer(request):
        if not next(is_up, True):
            return httpx.Response(503)
        given = service.post(request.url.path, json.loads(request.content))
        return httpx.Response(given.status, json=given.body)

    client = httpx.Client(transport=httpx.MockTransport(answer), base_url="http://127.0.0.1")
    with redis_running(tmp_path / "queue") as server:
        queue = server.client
        queue.xgroup_create("events", "seqrank", "0", mkstream=True)
        for user in "abcd":
            time = "yesterday" if user == "c" else service.watermark + 1
            queue.xadd("events", {"event": json.dumps({"user_id": user, "item_id": "i1", "timestamp": time})})
        with pytest.raises(httpx.HTTPStatusError):
            script["forward"](queue, client)
        script["forward"](queue, client)
        assert queue.xpending("events", "seqrank")["pending"] == 0
        [(_, refused)] = queue.xrange("events:refused")
    assert b"yesterday" in refused[b"event"]
    stored = live_rows(workspace, workspace.log.load(Manifest)).tables["events"]
    assert set(stored["user_id"].to_pylist()) == set("abd")
