"""Rolls the serving image out to the service's pods, before the registry's pointer moves.

A rollout changes only the code. Pods load models from the registry while they run.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.serving.kubernetes.manifests import KubernetesObject, service_manifests
from seqrank.serving.polling import poll
from seqrank.serving.runtime.heartbeats import running_workers

if TYPE_CHECKING:
    from seqrank.serving.kubernetes.client import NamespaceClient

POLL_SECONDS = 1


def roll_out(config: Config) -> int:
    """Applies the manifests if the config asks for it, and returns how many replicas there must then be."""
    service = config.cluster.service
    if service.image is None:
        return 0
    if not (service.context or os.environ.get("KUBERNETES_SERVICE_HOST")):
        progress.log.info("This is not a pod and cluster.service.context is unset, so nothing is applied.")
        return 0
    from seqrank.serving.kubernetes.client import namespace_client

    manifests = service_manifests(config)
    deployment = manifests.pop("Deployment")
    with (
        namespace_client(service.context) as cluster,
        progress.task(f"Rolling out {service.image} in the namespace {cluster.namespace}"),
    ):
        before = cluster.read(deployment)
        # The Deployment goes last, so that it stays unchanged if another object is rejected.
        for manifest in [*manifests.values(), deployment]:
            cluster.apply(manifest)
        if before and before["status"].get("availableReplicas"):
            _await_new_pods(config, cluster, before)
        # Pods are not ready until there is a champion, so a first rollout waits only for a heartbeat.
        elif fault := _await(config, lambda: _no_heartbeat(config)):
            raise SeqrankError(fault)
    return service.min_replicas


def _await_new_pods(config: Config, cluster: NamespaceClient, before: KubernetesObject) -> None:
    """Waits for the rolling update, and restores the earlier pod template if it times out.

    Old pods stop only as new ones become ready, so a bad image takes none out of service.
    """
    if fault := _await(config, lambda: _unfinished_update(config, cluster.read(before))):
        cluster.restore_pod_template(before)
        raise SeqrankError(f"{fault} The Deployment has its earlier pod template again.")


def _unfinished_update(config: Config, deployment: KubernetesObject | None) -> str | None:
    """Returns why the rolling update is not finished, or None if it is."""
    if (
        deployment is None
        or deployment["status"]["observedGeneration"] < deployment["metadata"]["generation"]
    ):
        return "Kubernetes has not acted on the Deployment"
    status, wanted = deployment["status"], config.cluster.service.min_replicas
    if old := status.get("replicas", 0) - status.get("updatedReplicas", 0):
        return f"the new pods are not ready, and {old} of the old ones still run"
    if (available := status.get("availableReplicas", 0)) < wanted:
        return f"{available} of {wanted} pods are ready"
    return None


def _no_heartbeat(config: Config) -> str | None:
    return None if running_workers(Workspace(config.workdir)) else "no replica has started"


def _await(config: Config, check: Callable[[], str | None]) -> str | None:
    """Waits until `check` finds no problem. Returns an error message on timeout."""
    service = config.cluster.service
    problem = poll(check, service.rollout_seconds, POLL_SECONDS)
    return problem and (
        f"After {service.rollout_seconds:g} s (cluster.service.rollout_seconds) with "
        f"{service.image}, {problem}. `kubectl get events` says why."
    )
