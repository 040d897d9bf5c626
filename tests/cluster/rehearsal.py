"""The cluster's whole job on one machine, in containers: python -m tests.cluster.rehearsal TASK

It builds both images, then executes the compiled pipeline three times on a log of yours: a first model,
a better one and a worse one. Each step gets a new container, which sees its own artifacts and nothing else.
Storage, Redis and Kubernetes' control plane are real servers, and the replicas are containers too.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pandas as pd

from seqrank.core.config import parse_config
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.pipelines.kubeflow.graph import compile_pipeline
from seqrank.release.registry import Registry
from tests.cluster.buildah import ROOT, Buildah
from tests.cluster.control_plane import control_plane
from tests.cluster.node import Node
from tests.cluster.runner import execute
from tests.cluster.servers import eventually, seaweedfs, shipped_redis, using_storage

PIPELINE, SERVING = "localhost/seqrank-pipeline", "localhost/seqrank-serving"
KEYS = {"SEQRANK_READ_KEY": os.urandom(16).hex(), "SEQRANK_WRITE_KEY": os.urandom(16).hex()}
CLOSED = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}
WORKDIR, DATA = "s3://seqrank/workspace", Folder("s3://seqrank/data")
# A bundle is the same byte for byte only with the same number of threads.
SETTINGS = "train: {epochs: 1, threads: 1}\n"
SETTINGS += "cluster: {pods: {train: {gpu: false}}, service: {min_replicas: 1}}\n"
# Models that barely learn, so that the gate has something to tell apart.
WEAK = "requests: {max_training: 600}\n"
DAYS = [
    (0.7, SETTINGS + WEAK, "promoted"),
    (0.85, SETTINGS, "promoted"),
    (1.0, SETTINGS + WEAK, "turned down"),
]


class Containers:
    def __init__(self, buildah: Buildah, account: Path, api_port: int):
        self.buildah, self.account = buildah, account
        self.in_pod = CLOSED | {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(api_port),
        }

    def step(self, task) -> int:
        task.folder.chmod(0o777)
        volumes = [f"{task.folder}:{task.folder}", *(f"{each}:{each}:ro" for each in task.inputs)]
        volumes.append(f"{self.account}:/run/secrets/kubernetes.io/serviceaccount:ro")
        with self.buildah.container(task.image) as container:
            line = self.buildah.run_line(container, task.command, task.environment | self.in_pod, volumes)
            return subprocess.run(line, stdin=subprocess.DEVNULL).returncode

    @contextmanager
    def replica(self, image: str, arguments: list[str], environment: dict[str, str]):
        with self.buildah.container(image) as container:
            yield self.buildah.run_line(container, ["seqrank", *arguments], environment | CLOSED), None


def build_images(buildah: Buildah, base: str | None, variant: str):
    base = base or buildah.debian()
    buildah.build("components/Dockerfile", PIPELINE, base, VARIANT=variant)
    buildah.build("serving/Dockerfile", SERVING, base)
    probe = (
        "import os, importlib.util as u; "
        "print(os.getuid(), *filter(u.find_spec, ['torch', 'kfp', 'dvc', 'great_expectations']))"
    )
    for image, expected in {PIPELINE: "10001 torch great_expectations", SERVING: "10001"}.items():
        with buildah.container(image) as container:
            found = subprocess.check_output(
                buildah.run_line(container, ["python", "-c", probe], {}), text=True
            )
        assert found.strip() == expected, f"{image} has the user and heavy packages: {found}"


def deliver(task: Path, share: float) -> dict[str, str]:
    """Uploads the log as it stood after a share of its events, always to the same paths."""
    [file] = task.glob("events.csv*")
    events = pd.read_csv(file, dtype=str, keep_default_na=False)
    times = events["timestamp"].astype("int64")
    DATA.write("events.csv", events[times <= times.quantile(share)].to_csv(index=False).encode())
    sources = {"events": f"{DATA}/events.csv"}
    for items in task.glob("items.csv*"):
        DATA.upload(items, items.name)
        sources["items"] = f"{DATA}/{items.name}"
    return sources


def local_verdict(containers: Containers, folder: Path, text: str, sources: dict[str, str], storage: dict):
    """`seqrank run` on a disk, with SQLite. It runs in the image, so that both sides run the same code."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o777)
    (folder / "params.yaml").write_text(text)
    command = ["seqrank", "run", f"--config={folder}/params.yaml", f"--workdir={folder}/workspace"]
    command += [f"--{table}={path}" for table, path in sources.items()]
    with containers.buildah.container(PIPELINE) as container:
        line = containers.buildah.run_line(container, command, storage | CLOSED, [f"{folder}:{folder}"])
        subprocess.run(line, stdin=subprocess.DEVNULL, check=True)
    return Registry(Workspace(folder / "workspace")).read().versions[-1].verdict


def rank(node: Node, task: Path) -> dict:
    events = pd.read_csv(next(task.glob("events.csv*")), dtype=str, keep_default_na=False)
    body = {
        "user_id": events["user_id"].mode()[0],
        "item_ids": list(events["item_id"].value_counts().index[:3]),
    }
    headers = {"Authorization": f"Bearer {KEYS['SEQRANK_READ_KEY']}"}
    url = f"{eventually(node.ready_urls)[0]}/rank"
    return httpx.post(url, json=body, headers=headers, timeout=60, trust_env=False).raise_for_status().json()


def rehearse(task: Path, buildah: Buildah, scratch: Path) -> list[str]:
    def folder(name: str) -> Path:
        (scratch / name).mkdir()
        return scratch / name

    with ExitStack() as held:
        storage = held.enter_context(seaweedfs(folder("s3")))
        held.enter_context(using_storage(storage))
        redis = held.enter_context(shipped_redis(folder("redis")))
        plane = held.enter_context(control_plane(folder("kubernetes")))
        secrets = {"seqrank-storage": storage, "seqrank-redis": redis, "seqrank-keys": KEYS}
        (namespace, token), account = plane.namespace(secrets), folder("account")
        for name, text in {
            "namespace": namespace,
            "token": token,
            "ca.crt": plane.authority.read_text(),
        }.items():
            (account / name).write_text(text)
        containers = Containers(buildah, account, plane.port)
        node = held.enter_context(Node(plane, namespace, {SERVING}, containers.replica))
        compile_pipeline(parse_config(SETTINGS), package := scratch / "pipeline.yaml")

        findings = []
        for share, text, outcome in DAYS:
            sources = deliver(task, share)
            given = {
                "config": text,
                "workdir": WORKDIR,
                "image": PIPELINE,
                "serving_image": SERVING,
                **sources,
            }
            run = execute(package, scratch / "artifacts", secrets, given, containers.step)
            assert run.succeeded, f"The {run.tasks[-1].step} step failed."
            registry_state = Registry(Workspace(WORKDIR)).read()
            version, answer = registry_state.versions[-1], rank(node, task)
            assert version.outcome == outcome, version.explanation
            assert (answer["model_version"], answer["degraded"]) == (registry_state.champion_name, False), (
                answer
            )
            page = Path(run.task("report").outputs["page"].path).read_text()
            assert f"<h1>{version.name} was {outcome}</h1>" in page, "The report step drew no such page."
            local = local_verdict(containers, scratch / "local", text, sources, storage)
            # One of the checks reports a time.
            ours, theirs = (each.model_dump(exclude={"checks"}) for each in (version.verdict, local))
            assert ours == theirs, {key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]}
            findings += [
                f"{version.name} {outcome}, in {len(run.tasks)} containers. {version.explanation}",
                "  `seqrank run` gave the same bundles, figures and verdict.",
                f"  /rank of the serving image: {answer}",
            ]
        return findings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "task", type=Path, help="a folder with events.csv[.gz] (Unix times) and maybe items.csv[.gz]"
    )
    parser.add_argument(
        "--store", type=Path, default=ROOT / "build/images", help="where images and layers are kept"
    )
    parser.add_argument("--base", help="the base image; by default debootstrap makes one")
    parser.add_argument(
        "--variant", choices=["cuda", "cpu"], default="cuda", help="of PyTorch; either trains on the CPU here"
    )
    given = parser.parse_args()
    if not any(given.task.glob("events.csv*")):
        parser.error(f"{given.task} holds no events.csv.")
    os.environ |= CLOSED
    logging.getLogger("httpx").setLevel(logging.WARNING)
    sys.stdout.reconfigure(line_buffering=True)
    buildah = Buildah(given.store.absolute())
    build_images(buildah, given.base, given.variant)
    with tempfile.TemporaryDirectory(prefix="rehearsal-") as scratch:
        print("", *rehearse(given.task, buildah, Path(scratch)), sep="\n")


if __name__ == "__main__":
    main()
