"""The `cluster` section: Kubeflow's pods and the service on Kubernetes."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints, model_validator

from seqrank.core.config.section import Section

Image = Annotated[str, StringConstraints(pattern=r"^[a-zA-Z0-9][\w.:/@-]*$")]
Cores = Annotated[str, StringConstraints(pattern=r"^(\d+m|\d*\.?\d+)$")]
Bytes = Annotated[str, StringConstraints(pattern=r"^[1-9]\d*[MGT]i?$")]


class Toleration(Section):
    key: str
    operator: Literal["Exists", "Equal"] = "Exists"
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = "NoSchedule"

    @model_validator(mode="after")
    def _value_goes_with_equal(self) -> Self:
        if self.value is not None and self.operator != "Equal":
            raise ValueError("a toleration with a value needs `operator: Equal`.")
        return self


class Pod(Section):
    cpu: Cores = "2"
    """The pod's CPU request and limit. Thread pools are sized from it."""
    memory: Bytes = "8Gi"
    """The pod's memory request and limit."""
    node_selector: dict[str, str] = {}
    """Labels that the pod's node must have."""
    tolerations: tuple[Toleration, ...] = ()
    """Node taints that the pod tolerates."""


class TrainingPod(Pod):
    cpu: Cores = "4"
    memory: Bytes = "16Gi"
    gpu: bool = True
    """One accelerator for each process. False trains on the CPU, in `cluster.image`."""
    accelerator: str = "nvidia.com/gpu"
    """The Kubernetes resource to request for a GPU. The pod tolerates the taint of that name."""
    shared_memory: Bytes = "2Gi"
    """The size of /dev/shm, which counts against `memory`."""
    nodes: PositiveInt = 1
    """Pods that train one model. With more than one process in all, a Kubeflow Trainer job runs them."""
    processes: PositiveInt = 1
    """Training processes in each pod. They share its `cpu` and `memory`."""
    runtime: str = "seqrank"
    """The job's TrainingRuntime, in the run's namespace."""
    deadline_hours: PositiveFloat = 24
    """After this long the job fails, and frees its nodes."""
    job_labels: dict[str, str] = {}
    """Labels for the job, such as the name of a Kueue queue."""

    @property
    def distributed(self) -> bool:
        return self.nodes * self.processes > 1


class Pods(Section):
    """The pipeline's pods. These settings are compiled into its YAML."""

    steps: Pod = Pod()
    """The pod of every step except training."""
    train: TrainingPod = TrainingPod()
    retries: NonNegativeInt = 2
    """Retries of a step that loses its pod, its storage or Redis. Bad input is not read again."""
    pull_secrets: tuple[str, ...] = ()
    """Secrets for a private image registry. The service's pods get them too."""


class Service(Section):
    """The service on Kubernetes, as the deploy step applies it."""

    image: Image | None = None
    """The serving image. Null applies nothing: replicas that you run yourself still follow the registry."""
    min_replicas: PositiveInt = 2
    """The fewest replicas. A promotion succeeds only once this many serve the new model."""
    max_replicas: PositiveInt = 10
    """The most replicas that autoscaling may run."""
    workers: int = Field(1, ge=1, le=64)
    """Worker processes in a replica. The replica requests one core for each."""
    memory: Bytes = "2Gi"
    """A replica's memory request and limit. Each worker holds the model and the items' features."""
    rollout_seconds: PositiveFloat = 600
    """How long new pods may take to start, their image's download included."""
    context: str | None = None
    """Outside a pod: the kubeconfig context to deploy to. Without it, such a run applies nothing."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas is above max_replicas, which is {self.max_replicas}.")
        return self


class ClusterConfig(Section):
    image: Image = "seqrank-pipeline:0.1.0"
    """The pipeline image."""
    gpu_image: Image = "seqrank-pipeline:0.1.0-cuda"
    """The CUDA build of the pipeline image, for training."""
    pods: Pods = Pods()
    service: Service = Service()
