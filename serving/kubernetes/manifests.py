"""Loads the service's manifests and fills in the config's values."""

from pathlib import Path
from typing import Any

import yaml

from seqrank.core.config import Config
from seqrank.core.errors import InputError
from seqrank.core.storage.folder import Folder
from seqrank.serving.settings import WORKDIR, WORKERS

KubernetesObject = dict[str, Any]


def shipped(part: str) -> list[KubernetesObject]:
    """Returns the resources of one of the kustomizations here: `service`, `access` or `redis`."""
    folder = Path(__file__).with_name(part)
    files = yaml.safe_load((folder / "kustomization.yaml").read_text())["resources"]
    return [manifest for name in files for manifest in yaml.safe_load_all((folder / name).read_text())]


def service_manifests(config: Config) -> dict[str, KubernetesObject]:
    """Returns the service's manifests for this config, by kind."""
    service, workspace = config.cluster.service, Folder(config.workdir)
    if service.image is None:
        raise InputError("Set cluster.service.image to the serving image.")
    if workspace.is_local:
        raise InputError(f"Replicas on Kubernetes cannot read {workspace}. Set workdir to an s3:// URL.")
    manifests = {manifest["kind"]: manifest for manifest in shipped("service")}
    manifests["HorizontalPodAutoscaler"]["spec"] |= {
        "minReplicas": service.min_replicas,
        "maxReplicas": service.max_replicas,
    }
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    if secrets := config.cluster.pods.pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in secrets]
    # Kubernetes would expand $(NAME) in a value.
    variables = {WORKDIR: workspace.url.replace("$", "$$"), WORKERS: str(service.workers)}
    pod["containers"][0] |= {
        "image": service.image,
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "resources": {
            "requests": {"cpu": str(service.workers), "memory": service.memory},
            "limits": {"memory": service.memory},
        },
    }
    return manifests
