"""A stand-in for Kubeflow Trainer's controller. It reads what it is given with Kubeflow's own API models."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from kubeflow_trainer_api import models

import seqrank.pipelines
from tests.cluster.servers import free_ports

MANIFESTS = Path(seqrank.pipelines.__file__).resolve().parent / "trainer"
GROUP = "trainer.kubeflow.org"
MERGE = {"Content-Type": "application/merge-patch+json"}


def understood(manifest):
    """The models drop a field that they do not know, and refuse a value of the wrong type."""
    model = getattr(models, f"TrainerV1alpha1{manifest['kind']}")
    assert model.from_dict({"spec": manifest["spec"]}).to_dict() == {"spec": manifest["spec"]}
    return manifest["spec"]


def install(plane):
    """Installs the TrainJob and TrainingRuntime CRDs, without their schemas."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
    definitions = [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.{GROUP}"},
            "spec": {
                "group": GROUP,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [version],
            },
        }
        for kind in ("TrainJob", "TrainingRuntime")
    ]
    plane.kubectl("default", "create", "-f", "-", text="\n".join(map(json.dumps, definitions)))
    plane.kubectl("default", "wait", "--for=condition=Established", "crd", "--all")


class Trainer:
    def __init__(self, plane, namespace):
        self.api, self.root = plane.client(), f"/apis/{GROUP}/v1alpha1/namespaces/{namespace}"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"

    def jobs(self):
        return self.api.get(f"{self.root}/trainjobs").raise_for_status().json()["items"]

    def schedule(self):
        """Makes the one job's pods from its runtime, as Trainer and JobSet would."""
        [job] = self.jobs()
        name, spec = job["metadata"]["name"], understood(job)
        runtime = self.api.get(f"{self.root}/trainingruntimes/{spec['runtimeRef']['name']}").json()
        [base] = understood(runtime)["template"]["spec"]["replicatedJobs"]
        [patch] = spec["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        base, patch = (each["template"]["spec"]["template"]["spec"] for each in (base, patch))
        trainer = spec["trainer"]
        container = base["containers"][0] | patch["containers"][0]
        container |= {key: trainer[key] for key in ("image", "command", "args")}
        container["resources"] = trainer["resourcesPerNode"]
        pods = []
        for node in range(trainer["numNodes"]):
            labels = {"jobset.sigs.k8s.io/jobset-name": name}
            pod = {
                "metadata": {"generateName": f"{name}-node-0-{node}-", "labels": labels},
                "spec": base | patch | {"containers": [container]},
            }
            answer = self.api.post(self.pods, json=pod, params={"fieldValidation": "Strict"})
            assert answer.is_success, answer.text
            pods.append(answer.json())
        return pods

    def run(self):
        """Runs each pod's command as a process, with the variables of Trainer's torch plugin."""
        pods, trainer = self.schedule(), self.jobs()[0]["spec"]["trainer"]
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PET_NNODES": str(len(pods)),
            "PET_NPROC_PER_NODE": str(trainer["numProcPerNode"]),
            "PET_MASTER_ADDR": "127.0.0.1",
            "PET_MASTER_PORT": str(free_ports(1)[0]),
            "GLOO_SOCKET_IFNAME": "lo",
        }
        environment |= {each["name"]: each["value"].replace("$$", "$") for each in trainer["env"]}
        with ExitStack() as held:
            processes = []
            for node, pod in enumerate(pods):
                [container] = pod["spec"]["containers"]
                command = [each.replace("$$", "$") for each in (*container["command"], *container["args"])]
                processes.append(subprocess.Popen(command, env=environment | {"PET_NODE_RANK": str(node)}))
                held.callback(processes[-1].terminate)
            failed = any(process.wait() for process in processes)
        self.conclude("Failed" if failed else "Complete", "JobsEnded", "all jobs have ended")

    def conclude(self, kind, reason, message):
        [job] = self.jobs()
        condition = {"type": kind, "status": "True", "reason": reason, "message": message}
        status = {"conditions": [condition | {"lastTransitionTime": "2024-01-01T00:00:00Z"}]}
        models.TrainerV1alpha1TrainJobStatus.from_dict(status)
        url = f"{self.root}/trainjobs/{job['metadata']['name']}"
        self.api.patch(url, json={"status": status}, headers=MERGE).raise_for_status()

    def terminate(self, pod, reason):
        state = {"name": "node", "state": {"terminated": {"exitCode": 137, "reason": reason}}}
        url = f"{self.pods}/{pod['metadata']['name']}/status"
        self.api.patch(url, json={"status": {"containerStatuses": [state]}}, headers=MERGE).raise_for_status()
