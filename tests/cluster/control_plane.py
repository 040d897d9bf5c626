"""A real Kubernetes control plane on loopback: etcd, the API server and the controllers. It has no nodes."""

import json
import secrets
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

import seqrank.serving.kubernetes
from tests.cluster.servers import eventually, free_ports, program, started

MANIFESTS = Path(seqrank.serving.kubernetes.__file__).resolve().parent
CONTROLLERS = "deployment,replicaset,statefulset,serviceaccount,horizontalpodautoscaling"


class ControlPlane:
    def __init__(self, folder: Path, port: int):
        self.folder, self.port, self.authority = folder, port, folder / "apiserver.crt"
        self.url, self.token = f"https://127.0.0.1:{port}", secrets.token_hex(16)
        self.admin = self.kubeconfig("default", self.token)

    def kubeconfig(self, namespace: str, token: str) -> Path:
        """Writes a kubeconfig with one context, `test`, and returns its path."""
        cluster = {"server": self.url, "certificate-authority": str(self.authority)}
        content = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
            ],
        }
        file = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        file.write_text(json.dumps(content))
        return file

    def client(self, token: str | None = None) -> httpx.Client:
        trust = ssl.create_default_context(cafile=self.authority)
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return httpx.Client(base_url=self.url, verify=trust, headers=headers, trust_env=False, timeout=60)

    def kubectl(self, namespace: str, *arguments, text: str | None = None) -> str:
        own = [f"--kubeconfig={self.admin}", f"--cache-dir={self.folder}/cache", f"--namespace={namespace}"]
        command = [program("kubectl"), *own, "--warnings-as-errors", *map(str, arguments)]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def namespace(self, held: dict[str, dict[str, str]]) -> tuple[str, str]:
        """Sets up a namespace as docs/kubeflow.md says. Returns its name and a token of KFP's account."""
        name = f"test-{secrets.token_hex(4)}"
        strict = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        objects = [
            {"kind": "Namespace", "metadata": {"name": name, "labels": strict}},
            {"kind": "ServiceAccount", "metadata": {"name": "pipeline-runner"}},
            *(
                {"kind": "Secret", "metadata": {"name": key}, "stringData": data}
                for key, data in held.items()
            ),
        ]
        text = "\n".join(json.dumps({"apiVersion": "v1", **each}) for each in objects)
        self.kubectl(name, "create", "-f", "-", text=text)
        self.kubectl(name, "apply", "-k", MANIFESTS / "access")
        return name, self.kubectl(name, "create", "token", "pipeline-runner", "--duration=6h")


@contextmanager
def control_plane(folder: Path, controllers=CONTROLLERS):
    clients, peers, port = free_ports(3)
    plane, store, peer = (
        ControlPlane(folder, port),
        f"http://127.0.0.1:{clients}",
        f"http://127.0.0.1:{peers}",
    )
    (folder / "tokens.csv").write_text(f"{plane.token},admin,admin,system:masters\n")
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "accounts.key", "2048"], check=True)
    etcd = [
        *("etcd", "--unsafe-no-fsync", f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
        *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
        f"--initial-cluster=default={peer}",
    ]
    api = [
        *("kube-apiserver", f"--etcd-servers={store}", f"--cert-dir={folder}", f"--secure-port={port}"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *(
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--service-cluster-ip-range=10.0.0.0/24",
        ),
        *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
        f"--service-account-issuer={plane.url}",
    ]
    manager = [
        *(
            "kube-controller-manager",
            f"--kubeconfig={plane.admin}",
            "--secure-port=0",
            "--leader-elect=false",
        ),
        *(f"--controllers={controllers}", "--horizontal-pod-autoscaler-sync-period=2s"),
    ]

    def ready():
        with plane.client() as client:
            return client.get("/readyz").is_success

    with started(etcd, folder), started(api, folder) as process:
        eventually(ready, process)
        with started(manager, folder):
            yield plane
