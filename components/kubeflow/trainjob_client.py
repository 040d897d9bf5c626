"""Builds a Kubeflow Trainer TrainJob, and creates, reads and deletes it with the `kubernetes` library."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kubernetes import client
from urllib3.exceptions import HTTPError

from seqrank.components.kubeflow.pod_environment import POD_NAME, POD_UID
from seqrank.components.runner import job_lease
from seqrank.core.config.cluster import Pods, Toleration
from seqrank.core.errors import SeqrankError
from seqrank.serving.kubernetes.client import TIMEOUT_SECONDS, connect, error_message
from seqrank.serving.kubernetes.manifests import KubernetesObject

GROUP, VERSION = "trainer.kubeflow.org", "v1alpha1"
NODE = "node"  # Trainer's name for both the job that trains and its container
NORMAL_REASONS = (None, "Completed", "ContainerCreating", "PodInitializing")


def train_job_manifest(
    name: str, pods: Pods, image: str, arguments: Sequence[str], folder: str
) -> KubernetesObject:
    """Returns a TrainJob that runs `seqrank <arguments>` under torchrun, which Trainer configures."""
    pod = pods.train
    resources = {"cpu": pod.cpu, "memory": pod.memory} | (
        {pod.accelerator: str(pod.processes)} if pod.gpu else {}
    )
    tolerations = [*pod.tolerations, *([Toleration(key=pod.accelerator)] if pod.gpu else [])]
    placement = {
        "nodeSelector": pod.node_selector,
        "tolerations": [each.model_dump(exclude_none=True) for each in tolerations],
        "imagePullSecrets": [{"name": secret} for secret in pods.pull_secrets],
        "volumes": [
            {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": pod.shared_memory}}
        ],
        "containers": [{"name": NODE, "volumeMounts": [{"name": "shared-memory", "mountPath": "/dev/shm"}]}],
    }
    job = {"name": NODE, "template": {"spec": {"template": {"spec": placement}}}}
    metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "seqrank"} | pod.job_labels}
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "TrainJob",
        "metadata": metadata | {"ownerReferences": _owner_references()},
        "spec": {
            "runtimeRef": {"apiGroup": GROUP, "kind": "TrainingRuntime", "name": pod.runtime},
            "activeDeadlineSeconds": math.ceil(pod.deadline_hours * 3600),
            "trainer": {
                "image": image,
                "command": ["torchrun", "-m", "seqrank"],
                "args": [_escaped(each) for each in arguments],
                "env": [{"name": job_lease.VARIABLE, "value": _escaped(folder)}],
                "numNodes": pod.nodes,
                "numProcPerNode": pod.processes,
                "resourcesPerNode": {"requests": resources, "limits": resources},
            },
            "runtimePatches": [
                {
                    "manager": "seqrank/train",
                    "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}},
                }
            ],
        },
    }


def _owner_references() -> list[KubernetesObject]:
    """Makes this pod the job's owner, so that Kubernetes deletes the job along with the pod."""
    name, uid = os.environ.get(POD_NAME), os.environ.get(POD_UID)
    return [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}] if name and uid else []


def _escaped(text: str) -> str:
    """Escapes $, since Kubernetes expands $(NAME) in a container's arguments and variables."""
    return text.replace("$", "$$")


class TrainJob:
    def __init__(self, name: str, context: str | None) -> None:
        api = connect(context)
        self.name, self._namespace = name, api.namespace
        self._jobs, self._core = client.CustomObjectsApi(api.client), client.CoreV1Api(api.client)
        self._where = (GROUP, VERSION, api.namespace, "trainjobs")

    def create(self, manifest: KubernetesObject) -> None:
        # A request whose answer was lost is sent again, and then conflicts with itself.
        with self._api_errors(ignored_status=409):
            # Strict, since a Trainer too old for a field would otherwise drop it silently.
            self._jobs.create_namespaced_custom_object(
                *self._where, manifest, field_validation="Strict", _request_timeout=TIMEOUT_SECONDS
            )

    def read(self) -> dict[str, str] | None:
        """Returns its true conditions, such as Complete or Failed, with reasons. None if there is no job."""
        with self._api_errors(ignored_status=404):
            job = self._jobs.get_namespaced_custom_object(
                *self._where, self.name, _request_timeout=TIMEOUT_SECONDS
            )
            return {
                each["type"]: f"{each['reason']}: {each['message']}"
                for each in job.get("status", {}).get("conditions", ())
                if each["status"] == "True"
            }
        return None

    def pod_problems(self) -> list[str]:
        """Returns a message for each thing that keeps its pods from running, or has ended them."""
        with self._api_errors():
            pods = self._core.list_namespaced_pod(
                self._namespace,
                label_selector=f"jobset.sigs.k8s.io/jobset-name={self.name}",
                _request_timeout=TIMEOUT_SECONDS,
            )
        return [
            f"Pod {pod.metadata.name}: {state.reason}. {state.message or ''}".strip()
            for pod in pods.items
            for state in _states(pod.status)
            if state and state.reason not in NORMAL_REASONS
        ]

    def delete(self) -> None:
        """Deletes the job, with its JobSet and pods."""
        with self._api_errors(ignored_status=404):
            self._jobs.delete_namespaced_custom_object(
                *self._where, self.name, propagation_policy="Background", _request_timeout=TIMEOUT_SECONDS
            )

    @contextmanager
    def _api_errors(self, ignored_status: int | None = None) -> Iterator[None]:
        """Turns the library's errors into seqrank's, with the remedy."""
        try:
            yield
        except client.ApiException as error:
            if error.status != ignored_status:
                raise SeqrankError(
                    f"Kubernetes refused the TrainJob {self.name}: {error_message(error)}. "
                    "It needs Kubeflow Trainer 2.3 or later, and pipelines/trainer applied in this namespace."
                ) from error
        except HTTPError as error:  # an OSError, so that the step tries again and finds its job
            raise ConnectionError(f"Kubernetes' API is out of reach: {error}") from error


def _states(pod: Any) -> Iterator[Any]:
    yield pod
    yield from (each for each in pod.conditions or () if each.type in ("PodScheduled", "DisruptionTarget"))
    for container in pod.container_statuses or ():
        yield from (container.state.waiting, container.state.terminated)
