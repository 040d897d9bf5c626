"""Configures a task's pod: its image, resources, nodes, secrets and retries."""

from dataclasses import dataclass
from typing import Any

from kfp import dsl, kubernetes

from seqrank.components.kubeflow.pod_environment import AZURE_KEYS, POD_FIELDS, PREFIX, STORAGE_KEYS
from seqrank.core.config.cluster import Pod, Pods
from seqrank.core.source_locations import GCS_KEY_VARIABLE, SQL_PASSWORD_VARIABLE, TABLE_PASSWORD_VARIABLES
from seqrank.core.storage.redis_address import CA_VARIABLE, PASSWORD_VARIABLE, URL_VARIABLE

# Secret name -> key -> environment variable. All are optional: workload identity needs no keys.
Secrets = dict[str, dict[str, str]]
STORAGE: Secrets = {"seqrank-storage": {key: PREFIX + key for key in STORAGE_KEYS}}
REDIS: Secrets = {"seqrank-redis": {key: key for key in (URL_VARIABLE, PASSWORD_VARIABLE, CA_VARIABLE)}}
SOURCES: Secrets = {
    "seqrank-sources": {key: PREFIX + key for key in AZURE_KEYS}
    | {key: key for key in (GCS_KEY_VARIABLE, SQL_PASSWORD_VARIABLE, *TABLE_PASSWORD_VARIABLES.values())}
}


@dataclass(frozen=True)
class Placement:
    pods: Pods
    image: Any
    # Asks for a retry of every failed pod, evicted ones included. Backends before 2.18 refuse that field.
    retry_evicted: bool = False

    def cached(self, task: dsl.PipelineTask) -> dsl.PipelineTask:
        """Configures a step that depends only on its inputs. It gets no access to Redis."""
        return self._placed(task, self.pods.steps, self.image, STORAGE).set_caching_options(True)

    def uncached(self, task: dsl.PipelineTask) -> dsl.PipelineTask:
        """Configures a step that reads or changes what is being served."""
        return self._placed(task, self.pods.steps, self.image, STORAGE | REDIS).set_caching_options(False)

    def ingesting(self, task: dsl.PipelineTask) -> dsl.PipelineTask:
        """Configures the ingest step, the only one that gets the sources' credentials."""
        return self._placed(task, self.pods.steps, self.image, STORAGE | REDIS | SOURCES).set_caching_options(
            False
        )

    def training(self, task: dsl.PipelineTask, image: Any) -> dsl.PipelineTask:
        pod = self.pods.train
        self._placed(task, pod, image, STORAGE).set_caching_options(True)
        kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", pod.shared_memory)
        if pod.gpu:
            # Constants compile to both the old and the new resource fields: servers read one or the other.
            task.set_accelerator_type(pod.accelerator).set_accelerator_limit(1)
            kubernetes.add_toleration(task, pod.accelerator, "Exists", effect="NoSchedule")
        return task

    def _placed(self, task: dsl.PipelineTask, pod: Pod, image: Any, secrets: Secrets) -> dsl.PipelineTask:
        task.set_container_image(image)
        task.set_cpu_request(pod.cpu).set_cpu_limit(pod.cpu)
        task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
        # The maximum counts from the first attempt's start, so the default hour is too short for training.
        policy = "Always" if self.retry_evicted else None
        task.set_retry(self.pods.retries, backoff_duration="30s", backoff_max_duration="24h", policy=policy)
        for name, variables in secrets.items():
            kubernetes.use_secret_as_env(task, name, variables, optional=True)
        for variable, path in POD_FIELDS.items():
            kubernetes.use_field_path_as_env(task, variable, path)
        for label, value in pod.node_selector.items():
            kubernetes.add_node_selector(task, label, value)
        for toleration in pod.tolerations:
            kubernetes.add_toleration(task, **toleration.model_dump())
        if self.pods.pull_secrets:
            kubernetes.set_image_pull_secrets(task, list(self.pods.pull_secrets))
        return task
