"""What a task's pod gets on the cluster: its image, resources, nodes, secrets and retries."""

from typing import Any

from kfp import dsl, kubernetes

from seqrank.core.config.cluster import Pod, Pods
from seqrank.core.redis_address import PASSWORD_VARIABLE, URL_VARIABLE

# Each key is optional: a cloud's workload identity needs none, and AWS itself no endpoint.
STORAGE = {
    "seqrank-storage": (
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_ENDPOINT_URL",
        "AWS_DEFAULT_REGION",
    )
}
REDIS = {"seqrank-redis": (URL_VARIABLE, PASSWORD_VARIABLE)}


def cached(task: dsl.PipelineTask, pods: Pods, image: Any) -> dsl.PipelineTask:
    """For a step that is a pure function of its inputs."""
    return _placed(task, pods, pods.steps, image, STORAGE).set_caching_options(True)


def uncached(task: dsl.PipelineTask, pods: Pods, image: Any) -> dsl.PipelineTask:
    """For a step that reads or changes what is being served."""
    return _placed(task, pods, pods.steps, image, STORAGE | REDIS).set_caching_options(False)


def training(task: dsl.PipelineTask, pods: Pods, image: Any) -> dsl.PipelineTask:
    pod = pods.train
    _placed(task, pods, pod, image, STORAGE).set_caching_options(True)
    kubernetes.empty_dir_mount(task, "shared-memory", "/dev/shm", "Memory", pod.shared_memory)
    if pod.gpu:
        # Constants, which compile to both the old and the new resource fields: servers read one or the other.
        task.set_accelerator_type(pod.accelerator).set_accelerator_limit(1)
        kubernetes.add_toleration(task, pod.accelerator, "Exists", effect="NoSchedule")
    return task


def _placed(
    task: dsl.PipelineTask, pods: Pods, pod: Pod, image: Any, secrets: dict[str, Any]
) -> dsl.PipelineTask:
    task.set_container_image(image)
    task.set_cpu_request(pod.cpu).set_cpu_limit(pod.cpu)
    task.set_memory_request(pod.memory).set_memory_limit(pod.memory)
    # OnError is a pod that was lost. A step that exits has had its own retries, or has bad input.
    # The maximum counts from the first attempt's start, so the default hour is too short for training.
    task.set_retry(pods.retries, backoff_duration="30s", backoff_max_duration="24h", policy="OnError")
    for name, keys in secrets.items():
        kubernetes.use_secret_as_env(task, name, {key: key for key in keys}, optional=True)
    for label, value in pod.node_selector.items():
        kubernetes.add_node_selector(task, label, value)
    for toleration in pod.tolerations:
        kubernetes.add_toleration(task, **toleration.model_dump())
    if pods.pull_secrets:
        kubernetes.set_image_pull_secrets(task, list(pods.pull_secrets))
    return task
