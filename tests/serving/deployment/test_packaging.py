"""The smoke test, BentoML's model store, and the Bento."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import bentoml
import psutil
import pytest

from seqrank.core.documents import file_digest
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry
from seqrank.scoring.model_card import ModelCard
from seqrank.serving.deployment.bento import build_bento
from seqrank.serving.deployment.smoke_test import run_smoke_test
from seqrank.serving.runtime.model_store import save_model
from tests.cluster.servers import eventually, free_ports
from tests.serving.sites import Site, send
from tests.workspaces import tiny_config


def champion_folder(config):
    registry = Registry(Workspace(config.workdir))
    return registry.fetch(registry.read().champion.bundle)


def test_a_bundle_without_published_features_fails_its_smoke_test_and_leaves_no_trace(trained, tmp_path):
    bundle = shutil.copytree(champion_folder(trained), tmp_path / "bundle")
    card = ModelCard.load(bundle)
    card.contract.history += 1
    card.save(bundle)
    traces = ("journal", "replicas", "served")
    folder = shutil.copytree(trained.workdir, tmp_path / "workspace", ignore=shutil.ignore_patterns(*traces))
    with pytest.raises(SeqrankError, match=r"did not start: .*Feature service ranking_\w+ does not exist"):
        run_smoke_test(tiny_config(folder), bundle)
    assert not [name for name in traces if (folder / name).exists()]


def test_saving_a_model_is_idempotent_and_keeps_only_the_newest(trained, tmp_path):
    config, tags = tiny_config(tmp_path, "retention.versions=2"), []
    for seed in (101, 102, 103, 103):
        bundle = shutil.copytree(champion_folder(trained), tmp_path / f"bundle{len(tags)}")
        ModelCard.load(bundle).model_copy(update={"seed": seed}).save(bundle)
        tags.append(save_model(config, bundle, f"v{seed}"))
    assert tags[2] == tags[3]
    assert {str(model.tag) for model in bentoml.models.list()} & set(tags) == set(tags[1:])
    assert file_digest(Path(bentoml.models.get(tags[3]).path, "bundle/model.onnx")) == file_digest(
        bundle / "model.onnx"
    )


def test_a_built_bento_serves_its_own_code_and_model_and_no_worker_outlives_a_kill(
    trained, tmp_path, monkeypatch
):
    # An editable install's metadata can be older than the checkout.
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    listed = [*project["dependencies"], 'torch; extra == "train"']
    monkeypatch.setattr("importlib.metadata.requires", lambda name: listed)
    site, (port,) = Site(trained, tmp_path), free_ports(1)
    bento = bentoml.get(build_bento(site.workspace))
    requirements = Path(bento.path, "env/python/requirements.txt").read_text()
    assert "feast[duckdb,redis]==" in requirements
    assert "torch" not in requirements
    shutil.rmtree(champion_folder(site.config))

    # The host is given so that this test can never listen beyond loopback.
    command = [
        sys.executable,
        "-m",
        "bentoml",
        "serve",
        str(bento.tag),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    process = subprocess.Popen(command, cwd=tmp_path)
    try:
        site.url = f"http://127.0.0.1:{port}"
        eventually(lambda: send(site.url, "/readyz").status == 200, process)
        assert site.rank().body["model_version"] == "v1"
        assert list(Path(bento.path, "src/seqrank/features").rglob("*.nbi"))  # compiled from there
        worker = psutil.Process(send(site.url, "/status").body["pid"])
    finally:
        process.kill()
        process.wait()
    eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert not site.workspace.replicas.names()
