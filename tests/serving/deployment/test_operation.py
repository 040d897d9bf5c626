"""Starting, closing, describing, watching and stopping the service."""

import asyncio
import http.client
import json
import os
import re
import signal
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path

import bentoml
import hypothesis
import pytest
import schemathesis
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from seqrank.core.errors import InputError
from seqrank.serving import settings
from seqrank.serving.api.endpoints import ENDPOINTS
from seqrank.serving.api.middleware import RequestGuard
from seqrank.serving.deployment.launch import running, serve
from seqrank.serving.runtime.worker import Worker
from seqrank.serving.settings import ServiceSettings
from tests.cluster.servers import eventually
from tests.serving.sites import ITEMS, Site, send

KEYS = {settings.READ_KEY: "key-for-reading", settings.WRITE_KEY: "key-for-writing"}
READ, WRITE = ({"Authorization": f"Bearer {key}"} for key in KEYS.values())
ASK = {"user_id": "u7", "item_ids": ITEMS}


@pytest.fixture(scope="module")
def collector():
    """An OTLP receiver on loopback. Its `spans` are all that it has been sent."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            scopes = (scope for resource in sent.resource_spans for scope in resource.scope_spans)
            server.spans += [span for scope in scopes for span in scope.spans]
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def keyed(trained, collector, tmp_path_factory):
    """A service with API keys, tracing and the access log, which starts before there is a champion.

    No other module shares it, since these tests write random rows to it.
    """
    otlp = {"protocol": "http", "endpoint": f"http://127.0.0.1:{collector.server_port}/v1/traces"}
    switched_on = {
        "logging": {"access": {"enabled": True}},
        "tracing": {"exporter_type": "otlp", "sample_rate": 1.0, "otlp": otlp},
    }
    variables = KEYS | {
        "BENTOML_CONFIG_OVERRIDES": json.dumps({"services": {"seqrank": switched_on}}),
        "OTEL_BSP_SCHEDULE_DELAY": "200",
        "no_proxy": "127.0.0.1",
    }
    site = Site(trained, tmp_path_factory.mktemp("keyed"))
    site.registry.update(lambda registry_state: registry_state.champion_history.clear())
    with running(
        str(site.workspace), environment=variables, ready=False, log_file=site.folder / "log"
    ) as site.url:
        site.without_champion = [
            send(site.url, *call).status for call in (["/livez"], ["/readyz"], ["/rank", ASK, READ])
        ]
        site.registry.override("v1", "a test")
        eventually(lambda: send(site.url, "/readyz").status == 200)
        yield site


def test_without_a_champion_it_is_alive_and_not_ready(keyed):
    assert keyed.without_champion == [200, 503, 503]


def test_each_key_opens_only_its_own_endpoints_and_is_stored_nowhere(keyed):
    callers = ({}, {"Authorization": "Bearer ü"}, READ, WRITE, {"X-API-Key": KEYS[settings.READ_KEY]})
    assert [send(keyed.url, "/rank", ASK, each).status for each in callers] == [401, 401, 200, 401, 200]
    assert [send(keyed.url, "/events", {"events": []}, each).status for each in callers] == [
        401,
        401,
        401,
        200,
        401,
    ]
    assert send(keyed.url, "/status").status == 401
    stored = [file.read_bytes() for file in keyed.workspace.root.local().rglob("[!.]*") if file.is_file()]
    shown = [
        str(send(keyed.url, path, None, READ).body).encode()
        for path in ("/status", "/metrics", "/schema.json")
    ]
    assert not [each for each in stored + shown if b"key-for" in each]


@pytest.mark.parametrize(("key", "status"), [(READ, 200), (WRITE, 401)])
def test_bentoml_traces_logs_and_counts_answered_and_rejected_requests(keyed, collector, key, status):
    def counted():
        return keyed.metric(f'bentoml_service_request_total{{endpoint="/rank",http_response_code="{status}"')

    trace, parent, before = f"{status:032d}", "ab" * 8, counted()
    assert send(keyed.url, "/rank", ASK, key | {"traceparent": f"00-{trace}-{parent}-01"}).status == status
    assert counted() == before + 1
    logged = re.compile(rf"method=POST,path=/rank.*status={status}.*trace={trace}")
    eventually(lambda: logged.search((keyed.folder / "log").read_text()))
    [span] = eventually(
        lambda: [
            each
            for each in collector.spans
            if (each.trace_id.hex(), each.parent_span_id.hex()) == (trace, parent)
        ]
    )
    attributes = {each.key: each.value.int_value for each in span.attributes}
    assert (span.name, attributes["http.status_code"]) == ("POST /rank", status)


def test_bentomls_client_sends_a_key_and_whole_rows_and_raises_the_services_errors(keyed):
    with bentoml.SyncHTTPClient(keyed.url, token=KEYS[settings.WRITE_KEY]) as client:
        for table in ("events", "impressions", "items"):
            row = {"user_id": "u7", "timestamp": keyed.now} if table != "items" else {}
            row |= {"behavior": "view"} if table == "events" else {}
            answer = client.call(table, {table: [row | {"item_id": "i1", "own_key": 1}]})
            assert answer == {"accepted": 1, "ignored": ["own_key"]}  # so the client sent the whole row
        with pytest.raises(bentoml.exceptions.BentoMLException, match=r"items\[0\]\.price"):
            client.items({"items": [{"item_id": "i1", "price": "cheap"}]})
        with pytest.raises(bentoml.exceptions.BentoMLException, match="needs the read key"):
            client.rank(ASK)


def test_a_bad_request_logs_no_traceback_and_an_unknown_path_adds_no_time_series(keyed):
    assert send(keyed.url, "/rank", b"{", READ).status == 400
    assert send(keyed.url, "/rank", ASK | {"timestamp": "soon"}, READ).status == 422
    assert send(keyed.url, "/made-up").status == 404
    assert "made-up" not in send(keyed.url, "/metrics").body
    assert keyed.metric('bentoml_service_request_total{endpoint="/unknown",http_response_code="404"') == 1
    assert "Traceback" not in (keyed.folder / "log").read_text()


def test_another_address_needs_keys_or_an_opt_out(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(
        "seqrank.serving.deployment.launch._claim", lambda *address: pytest.fail("It tried to listen.")
    )
    with pytest.raises(InputError, match=r"Serving on 0\.0\.0\.0 needs API keys"):
        serve(str(tmp_path), host="0.0.0.0")
    for given in (KEYS, {settings.NO_AUTH: "1"}):
        monkeypatch.setattr(os, "environ", given)
        assert ServiceSettings.read().closed_to("0.0.0.0") is None
    monkeypatch.setattr(os, "environ", dict.fromkeys(KEYS, "same"))
    with pytest.raises(InputError, match="must differ"):
        ServiceSettings.read()


@pytest.mark.parametrize(
    ("read_key", "address", "path"), [(None, "192.0.2.1", "/rank"), ("key", "127.0.0.1", "/events")]
)
def test_however_it_was_started_a_keyless_endpoint_is_closed_to_the_network(
    tmp_path, read_key, address, path
):
    worker, sent = Worker(given := ServiceSettings(str(tmp_path), read_key=read_key)), []
    guard = RequestGuard(None, given, lambda: worker)

    async def record(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": path, "headers": [], "server": (address, 3000)}
    asyncio.run(guard(scope, None, record))
    assert sent[0]["status"] == 403


def test_a_port_in_use_is_said_in_a_sentence(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="already in use"):
        serve(str(tmp_path), port=taken.getsockname()[1])


@pytest.mark.parametrize("path", ENDPOINTS)
def test_the_documented_example_works_and_schemathesis_finds_no_server_error(keyed, path):
    described = send(keyed.url, "/openapi.json").body
    key = READ if ENDPOINTS[path].access == "read" else WRITE
    example = described["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert send(keyed.url, path, example, key).status == 200
    operation = schemathesis.openapi.from_dict(described)[path]["POST"]
    checks = [schemathesis.checks.not_a_server_error, status_code_conformance, response_schema_conformance]

    @hypothesis.given(
        hypothesis.strategies.one_of(
            *(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
        )
    )
    @hypothesis.settings(
        max_examples=25,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    def answers_as_described(case):
        case.call_and_validate(keyed.url, headers=key, checks=checks, timeout=120)

    answers_as_described()


def test_every_alert_reads_metrics_that_exist_and_has_a_section_in_the_runbook(keyed):
    send(keyed.url, "/rank", ASK | {"item_ids": ["unheard of"]}, READ)
    exported = set(re.findall(r"^seqrank_\w+", send(keyed.url, "/metrics").body, re.MULTILINE))
    runbook = (Path(__file__).parents[3] / "docs/runbook.md").read_text()
    (group,) = yaml.safe_load((files("seqrank.serving") / "alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        assert set(re.findall(r"seqrank_\w+", rule["expr"])) <= exported
        assert f"### {rule['alert']}\n" in runbook
    assert keyed.metric('seqrank_ids_total{entity="item",known="false"}') > 0
    assert keyed.metric('seqrank_stage_seconds_count{stage="model"}') > 0


def test_shutdown_answers_the_request_in_flight(keyed):
    """It ends the module's service, so it comes last."""
    body, address = json.dumps(ASK).encode(), keyed.url.removeprefix("http://")
    supervisor = int(send(keyed.url, "/status", None, READ).body["replica"].rpartition("-")[2])
    with (
        closing(http.client.HTTPConnection(address, timeout=120)) as slow,
        closing(http.client.HTTPConnection(address, timeout=120)) as idle,
    ):
        slow.request("POST", "/rank", body[:10], READ | {"Content-Length": str(len(body))})
        idle.request("GET", "/livez")
        idle.getresponse().read()
        os.kill(supervisor, signal.SIGTERM)
        assert idle.sock.recv(1) == b""  # the worker has begun to shut down
        slow.send(body[10:])
        assert slow.getresponse().status == 200
    eventually(lambda: not keyed.workspace.replicas.names())
    assert list(keyed.workspace.served.local().glob("*/*.parquet"))
