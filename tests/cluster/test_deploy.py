"""The manifests and the deploy step, on a real API server with its controllers, under the shipped RBAC."""

import json
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import yaml

from seqrank.cli import kfp
from seqrank.components.deploy import deploy
from seqrank.components.publish import publish
from seqrank.core import clock
from seqrank.core.errors import ConflictError, InputError, SeqrankError
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace import Workspace
from seqrank.release import promotion
from seqrank.release.registry import Registry
from seqrank.serving.kubernetes.manifests import service_manifests, shipped
from seqrank.serving.kubernetes.rollout import roll_out
from seqrank.serving.runtime.heartbeats import Heartbeat
from tests.cluster.control_plane import MANIFESTS, control_plane
from tests.cluster.node import Node
from tests.cluster.servers import eventually, program, shipped_redis, using_storage
from tests.workspaces import judged, tiny_config

IMAGE, KEYS = "seqrank-serving:good", {"SEQRANK_READ_KEY": "read" * 8, "SEQRANK_WRITE_KEY": "write" * 8}
SERVICE = f"cluster.service={{image: '{IMAGE}', min_replicas: 1, context: test}}"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as running:
        yield running


class Site:
    """A namespace with a node, and a workspace on S3 whose first model has been deployed there."""

    def __init__(self, plane, namespace, token, node, folder):
        self.plane, self.namespace, self.token, self.node, self.folder = plane, namespace, token, node, folder
        self.workspace = Workspace(f"s3://seqrank/{uuid.uuid4().hex}")
        self.registry, config = Registry(self.workspace), self.config()
        self.verdict = judged(config, folder)
        publish(config, folder / "manifest", folder / "dataset", folder / "published")
        self.first = deploy(config, folder / "verdict", [folder / "models/din"])

    def config(self, *overrides):
        return tiny_config(str(self.workspace), "train.models=[din]", SERVICE, *overrides)

    def challenge(self, *overrides):
        """Deploys the same bundle as a new run's winner."""
        changes = {"run": uuid.uuid4().hex, "against": self.registry.read().champion_name}
        self.verdict.model_copy(update=changes).save(self.folder / "next")
        return deploy(self.config(*overrides), self.folder / "next", [self.folder / "models/din"])

    def served(self):
        """The version that each ready pod ranks with."""
        body = {"user_id": "1", "item_ids": ["1", "2"]}
        options = {"headers": {"Authorization": f"Bearer {KEYS['SEQRANK_READ_KEY']}"}, "trust_env": False}
        answers = (
            httpx.post(f"{url}/rank", json=body, timeout=60, **options) for url in self.node.ready_urls()
        )
        return [answer.raise_for_status().json()["model_version"] for answer in answers]

    def get(self, kind, path):
        return self.plane.kubectl(self.namespace, "get", kind, "seqrank", f"--output=jsonpath={{{path}}}")


@pytest.fixture(scope="module")
def site(plane, s3_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with (
        shipped_redis(folder) as redis,
        using_storage(s3_server | redis),
        pytest.MonkeyPatch.context() as patch,
    ):
        held = {"seqrank-storage": s3_server, "seqrank-redis": redis, "seqrank-keys": KEYS}
        namespace, token = plane.namespace(held)
        patch.setenv("KUBECONFIG", str(plane.kubeconfig(namespace, token)))
        with Node(plane, namespace, {IMAGE}) as node:
            made = Site(plane, namespace, token, node, folder)
            eventually(lambda: made.get("deployment", ".status.availableReplicas") == "1")
            yield made


@pytest.mark.parametrize("part", ["service", "access", "redis"])
def test_kustomize_builds_what_the_api_accepts_as_restricted(plane, part):
    built = subprocess.run([program("kustomize"), "build", MANIFESTS / part], capture_output=True, text=True)
    assert sorted(yaml.safe_load_all(built.stdout), key=lambda each: each["kind"]) == sorted(
        shipped(part), key=lambda each: each["kind"]
    )
    namespace, _ = plane.namespace({})
    applied = plane.kubectl(namespace, "apply", "--validate=strict", "-f", "-", text=built.stdout)
    assert len(applied.splitlines()) == len(shipped(part))


def test_printed_manifests_apply_and_keep_what_others_have_set(plane, capsys):
    namespace, _ = plane.namespace({})

    def apply(image):
        kfp.manifests(overrides=[f"cluster.service.image={image}"], workdir="s3://shop/$(HOME)")
        options = ["--server-side", "--field-manager=seqrank", "--force-conflicts"]
        plane.kubectl(namespace, "apply", *options, "-f", "-", text=capsys.readouterr().out)

    apply("serving:1")
    patch = {"spec": {"template": {"spec": {"nodeSelector": {"pool": "web"}}}}}
    plane.kubectl(namespace, "patch", "deployment/seqrank", "-p", json.dumps(patch))
    apply("serving:2")
    pod = json.loads(
        plane.kubectl(namespace, "get", "deployment/seqrank", "-ojsonpath={.spec.template.spec}")
    )
    assert (pod["containers"][0]["image"], pod["nodeSelector"]) == ("serving:2", {"pool": "web"})
    assert pod["containers"][0]["env"][0]["value"] == "s3://shop/$$(HOME)"


def test_a_first_deployment_creates_a_service_that_ranks(site):
    assert (site.first.name, site.first.outcome) == ("v1", "promoted")
    assert site.served() == [site.registry.read().champion_name]
    assert site.get("hpa", ".spec.minReplicas") == site.get("pdb", ".spec.maxUnavailable") == "1"
    assert site.get("service", ".spec.selector") == site.get("deployment", ".spec.template.metadata.labels")


def test_a_promotion_restarts_no_pod(site):
    pods = site.node.ready_urls()
    version = site.challenge()
    assert (site.served(), site.node.ready_urls()) == ([version.name], pods)


def test_an_image_that_never_starts_leaves_the_old_champion_serving(site):
    before = site.registry.read()
    with pytest.raises(
        SeqrankError, match=rf"{before.champion_name} is still the champion.*earlier pod template"
    ):
        site.challenge("cluster.service.image=seqrank-serving:absent", "cluster.service.rollout_seconds=2")

    after = site.registry.read()
    assert (after.moves, after.versions[-1].outcome) == (before.moves, "withheld")
    assert site.get("deployment", ".spec.template.spec.containers[0].image") == IMAGE
    assert site.served() == [before.champion_name]


def test_a_replica_that_refuses_the_winner_moves_the_pointer_back(site):
    before = site.registry.read()
    refused = {f"v{len(before.versions) + 1}": "it is out of memory"}
    beat = Heartbeat(replica="other", pid=1, workers=1, at=clock.now() + clock.HOUR, refused=refused)
    site.workspace.replicas.write(beat.name, beat.dump())
    try:
        with pytest.raises(SeqrankError, match=r"is still the champion.*out of memory"):
            site.challenge()
    finally:
        site.workspace.replicas.remove(beat.name)

    assert [move.action for move in site.registry.read().moves[len(before.moves) :]] == ["promote", "revert"]
    assert eventually(lambda: site.served() == [before.champion_name])


def test_of_two_racing_promotions_one_wins_and_the_other_says_why(site, monkeypatch):
    registry = Registry(Workspace(f"s3://seqrank/{uuid.uuid4().hex}"))
    for run in "ab":
        promotion.record(registry, site.verdict.model_copy(update={"run": run}), 0)
    # Both have read the same registry state by the time that either writes.
    line, seen, put_if = threading.Barrier(2, timeout=120), threading.local(), Folder._put_if

    def together(*given):
        if not hasattr(seen, "line"):
            seen.line = line.wait()
        return put_if(*given)

    monkeypatch.setattr(Folder, "_put_if", together)
    with ThreadPoolExecutor(2) as pool:
        tries = {name: pool.submit(promotion.promote, registry, name) for name in ("v1", "v2")}

    [winner] = registry.read().champion_history
    assert tries.pop(winner).exception() is None
    [(loser, tried)] = tries.items()
    with pytest.raises(ConflictError, match=f"{loser} was not promoted.*{winner} was made champion"):
        tried.result()


def test_the_role_allows_nothing_else(site):
    deployments = f"/apis/apps/v1/namespaces/{site.namespace}/deployments"
    other = service_manifests(site.config())["Deployment"] | {"metadata": {"name": "other"}}
    with site.plane.client(site.token) as api:
        assert api.get(f"{deployments}/seqrank").status_code == 200
        answers = [
            api.get(f"/api/v1/namespaces/{site.namespace}/secrets/seqrank-keys"),
            api.get(deployments),
            api.post(deployments, json=other),
            api.delete(f"{deployments}/seqrank"),
            api.get("/apis/apps/v1/namespaces/default/deployments/seqrank"),
        ]
    assert {answer.status_code for answer in answers} == {403}


def test_without_the_role_the_error_says_what_to_apply(site, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(site.plane.kubeconfig("default", site.token)))
    with pytest.raises(SeqrankError, match=r"forbidden.*Apply serving/kubernetes/access"):
        roll_out(site.config())


def test_a_run_outside_the_cluster_applies_nothing_unless_it_names_a_context(site, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert roll_out(site.config("cluster.service.context=null", "cluster.service.max_replicas=7")) == 0
    assert site.get("hpa", ".spec.maxReplicas") == "10"
    with pytest.raises(InputError, match='the context "typo"'):
        roll_out(site.config("cluster.service.context=typo"))
