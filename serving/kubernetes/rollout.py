"""Bringing the service's pods up to date before the registry's pointer moves. A rollout changes code only."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from seqrank.core import progress
from seqrank.core.config import Config
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.serving.kubernetes.manifests import Manifest, service_manifests
from seqrank.serving.polling import poll
from seqrank.serving.runtime.heartbeats import running_workers

if TYPE_CHECKING:
    from seqrank.serving.kubernetes.client import Api

POLL_SECONDS = 1


def roll_out(config: Config) -> int:
    """Applies the manifests if the config asks for it, and returns how many replicas there must then be."""
    service = config.cluster.service
    if service.image is None:
        return 0
    if not (service.context or os.environ.get("KUBERNETES_SERVICE_HOST")):
        progress.log.info("This is not a pod and cluster.service.context is unset, so nothing is applied.")
        return 0
    from seqrank.serving.kubernetes.client import Api

    manifests, api = service_manifests(config), Api(service.context)
    deployment = manifests.pop("Deployment")
    with progress.task(f"Rolling out {service.image} in the namespace {api.namespace}"):
        before = api.get(deployment)
        # The Deployment goes last, so that no refusal leaves it changed.
        for manifest in [*manifests.values(), deployment]:
            api.apply(manifest)
        if before and before["status"].get("availableReplicas"):
            _replace_pods(config, api, before)
        # Pods are not ready until there is a champion, but they report as soon as they run.
        elif fault := _await(config, lambda: _silence(config)):
            raise SeqrankError(fault)
    return service.min_replicas


def _replace_pods(config: Config, api: Api, before: Manifest) -> None:
    """Old pods leave only as new ones become ready, so a bad image takes none out of service."""
    if fault := _await(config, lambda: _shortfall(config, api.get(before))):
        api.replace(before, "/spec/template", before["spec"]["template"])
        raise SeqrankError(f"{fault} The Deployment has its earlier pod template again.")


def _shortfall(config: Config, deployment: Manifest | None) -> str | None:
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


def _silence(config: Config) -> str | None:
    return None if running_workers(Workspace(config.workdir)) else "no replica has started"


def _await(config: Config, lacking: Callable[[], str | None]) -> str | None:
    """Says what was still lacking when time ran out."""
    service = config.cluster.service
    lack = poll(lacking, service.rollout_seconds, POLL_SECONDS)
    return lack and (
        f"After {service.rollout_seconds:g} s (cluster.service.rollout_seconds) with "
        f"{service.image}, {lack}. `kubectl get events` says why."
    )
