"""Connects the `kubernetes` library to a cluster. The serving image does not install that library."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes import client, config, dynamic
from kubernetes.dynamic.exceptions import NotFoundError
from urllib3 import Retry
from urllib3.exceptions import HTTPError

from seqrank.core.errors import InputError, SeqrankError
from seqrank.serving.kubernetes.manifests import KubernetesObject

NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
TIMEOUT_SECONDS = 30
FIELD_MANAGER = "seqrank"


class ClusterConnection(NamedTuple):
    client: client.ApiClient
    namespace: str


def connect(context: str | None) -> ClusterConnection:
    """Connects to a kubeconfig context and its namespace. Without a context, uses this pod's own."""
    settings = client.Configuration()
    # All of seqrank's calls are safe to repeat, and a restart of the control plane should not fail a run.
    settings.retries = Retry(
        5, allowed_methods=None, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=0.5
    )
    try:
        if context:
            file = os.environ.get("KUBECONFIG")
            config.load_kube_config(file, context, settings)
            contexts = {each["name"]: each["context"] for each in config.list_kube_config_contexts(file)[0]}
            namespace = contexts[context].get("namespace", "default")
        else:
            config.load_incluster_config(settings)
            namespace = NAMESPACE_FILE.read_text().strip()
    except config.ConfigException as error:
        whose = f'the context "{context}"' if context else "this pod"
        raise InputError(f"Cannot reach Kubernetes as {whose}: {error}") from error
    return ClusterConnection(client.ApiClient(settings), namespace)


class NamespaceClient(dynamic.DynamicClient):
    """The library's dynamic client, limited to one namespace, with a timeout on every request."""

    def __init__(self, connection: ClusterConnection, cache_file: Path) -> None:
        super().__init__(connection.client, str(cache_file))
        self.namespace = connection.namespace

    def request(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        return super().request(method, path, body, _request_timeout=TIMEOUT_SECONDS, **params)

    def read(self, manifest: KubernetesObject) -> KubernetesObject | None:
        """Returns the object as it is in the cluster, or None if it does not exist."""
        try:
            return dict(self.get(**self._address(manifest)).to_dict())
        except NotFoundError:
            return None

    def apply(self, manifest: KubernetesObject) -> None:
        """Applies it server-side, which keeps the fields that others have set, such as a node selector."""
        self.server_side_apply(
            **self._address(manifest), body=manifest, field_manager=FIELD_MANAGER, force_conflicts=True
        )

    def restore_pod_template(self, deployment: KubernetesObject) -> None:
        """Gives the Deployment in the cluster the pod template of this earlier copy."""
        self.patch(
            **self._address(deployment),
            body=[{"op": "replace", "path": "/spec/template", "value": deployment["spec"]["template"]}],
            content_type="application/json-patch+json",
            field_manager=FIELD_MANAGER,
        )

    def _address(self, manifest: KubernetesObject) -> dict[str, Any]:
        version = manifest["apiVersion"]
        # Without the prefix, looking for a core kind would query every API group, including broken ones.
        prefix = "apis" if "/" in version else "api"
        resource = self.resources.get(prefix=prefix, api_version=version, kind=manifest["kind"])
        return {"resource": resource, "name": manifest["metadata"]["name"], "namespace": self.namespace}


@contextmanager
def namespace_client(context: str | None) -> Iterator[NamespaceClient]:
    """Yields a client, and turns the library's errors into ones that name the cause and the remedy."""
    connection = connect(context)
    try:
        # The library's default discovery cache is a predictable file in /tmp, shared with other users.
        with connection.client, tempfile.TemporaryDirectory(prefix="seqrank-") as cache:
            yield NamespaceClient(connection, Path(cache, "discovery.json"))
    except client.ApiException as error:
        advice = " Apply serving/kubernetes/access in this namespace." if error.status == 403 else ""
        raise SeqrankError(f"Kubernetes refused the rollout: {error_message(error)}.{advice}") from error
    except HTTPError as error:
        raise SeqrankError(f"Kubernetes' API is out of reach: {error}") from error


def error_message(error: client.ApiException) -> str:
    """Returns the API server's own explanation, or else the HTTP status."""
    try:
        return str(json.loads(error.body)["message"])
    except ValueError, KeyError, TypeError:
        return f"{error.status} {error.reason}"
