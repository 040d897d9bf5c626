"""The few calls that a deployment makes to Kubernetes' API."""

import json
import os
from pathlib import Path
from typing import Any

from kubernetes import client, config
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from seqrank.core.errors import InputError, SeqrankError
from seqrank.serving.kubernetes.manifests import Manifest

NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
SECONDS = 30


class Api:
    """Acts in one namespace: the context's, or without a context this pod's own."""

    def __init__(self, context: str | None) -> None:
        settings = client.Configuration()
        # Every call here can be repeated, and a control plane's restart should not fail a deployment.
        settings.retries = Retry(
            5, allowed_methods=None, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=0.5
        )
        try:
            if context:
                file = os.environ.get("KUBECONFIG")
                config.load_kube_config(file, context, settings)
                contexts = {
                    each["name"]: each["context"] for each in config.list_kube_config_contexts(file)[0]
                }
                self.namespace = contexts[context].get("namespace", "default")
            else:
                config.load_incluster_config(settings)
                self.namespace = NAMESPACE.read_text().strip()
        except config.ConfigException as error:
            whose = f'the context "{context}"' if context else "this pod"
            raise InputError(f"Cannot reach Kubernetes as {whose}: {error}") from error
        self.client = client.ApiClient(settings)

    def get(self, manifest: Manifest) -> Manifest | None:
        return self._call("GET", manifest, None, {}, {})

    def apply(self, manifest: Manifest) -> None:
        """Server-side, so fields that others have set, such as a node selector, stay."""
        headers = {"Content-Type": "application/apply-patch+yaml"}
        self._call("PATCH", manifest, manifest, headers, {"fieldManager": "seqrank", "force": "true"})

    def replace(self, manifest: Manifest, path: str, value: Any) -> None:
        patch = [{"op": "replace", "path": path, "value": value}]
        headers = {"Content-Type": "application/json-patch+json"}
        self._call("PATCH", manifest, patch, headers, {"fieldManager": "seqrank"})

    def _call(
        self, method: str, manifest: Manifest, body: Any, headers: dict[str, str], query: dict[str, str]
    ) -> Manifest | None:
        version, kind, name = manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"]
        root = "apis" if "/" in version else "api"
        try:
            answer = self.client.call_api(
                f"/{root}/{version}/namespaces/{self.namespace}/{kind.lower()}s/{name}",
                method,
                query_params=list(query.items()),
                header_params={"Accept": "application/json", **headers},
                body=body,
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=SECONDS,
            )
        except client.ApiException as error:
            if method == "GET" and error.status == 404:
                return None
            advice = " Apply serving/kubernetes/access in this namespace." if error.status == 403 else ""
            raise SeqrankError(f"Kubernetes refused the {kind} {name}: {refusal(error)}.{advice}") from error
        except HTTPError as error:
            raise SeqrankError(f"Kubernetes' API is out of reach: {error}") from error
        return dict(json.loads(answer.data))


def refusal(error: client.ApiException) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except ValueError, KeyError, TypeError:
        return f"{error.status} {error.reason}"
