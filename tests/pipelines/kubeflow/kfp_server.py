"""A stand-in for the API of Kubeflow Pipelines, on loopback. It keeps what it is sent."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class Api(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.held = {"experiments": [], "runs": [], "recurringruns": []}
        # The answers to successive polls of a run: a state or an HTTP error. The last one repeats.
        self.states = ["SUCCEEDED"]
        self.token = None  # with one, it is multi-user
        self.takes_retry_policy = True  # as from backend 2.18 on

    def answer(self, method, kind, identity, query, body):
        if kind == "healthz":
            return 200, {"multi_user": bool(self.token)}
        key = {"experiments": "experiment_id", "runs": "run_id", "recurringruns": "recurring_run_id"}[kind]
        held = self.held[kind]
        if self.token and kind == "experiments" and not (body.get("namespace") or query.get("namespace")):
            return 400, {"message": "Namespace cannot be empty in multi-user mode"}
        if method == "POST" and "POLICY_ALWAYS" in json.dumps(body) and not self.takes_retry_policy:
            return 400, {
                "message": "Failed to create a new run: pipeline spec is invalid: unknown template format"
            }
        if method == "POST":
            held.append(body | {key: f"{kind}-{len(held) + 1}"})
            return 200, held[-1]
        if not identity:
            [named] = json.loads(query["filter"][0])["predicates"]
            found = [
                each
                for each in held
                if each["display_name"] == named["stringValue"] and "deleted" not in each
            ]
            return 200, {"recurringRuns" if kind == "recurringruns" else kind: found}
        [found] = (each for each in held if each[key] == identity)
        if method == "DELETE":
            found["deleted"] = True
            return 200, {}
        state = self.states.pop(0) if len(self.states) > 1 else self.states[0]
        if isinstance(state, int):
            return state, {"message": "unavailable"}
        tasks = [
            {"display_name": "ingest", "state": "SUCCEEDED"},
            {"display_name": "validate", "state": state},
        ]
        details = {"created_at": "2024-01-01T00:00:00Z", "run_details": {"task_details": tasks}}
        return 200, found | details | {"state": state}


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        url, api = urlsplit(self.path), self.server
        kind, _, identity = url.path.removeprefix("/apis/v2beta1/").partition("/")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if api.token and kind != "healthz" and self.headers["Authorization"] != f"Bearer {api.token}":
            status, answer = 401, {"message": "no identity"}
        else:
            status, answer = api.answer(self.command, kind, identity, parse_qs(url.query), body)
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = do_DELETE = respond

    def log_message(self, *_):
        pass


@contextmanager
def kfp_api():
    with Api() as api:
        threading.Thread(target=api.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield api
        finally:
            api.shutdown()
