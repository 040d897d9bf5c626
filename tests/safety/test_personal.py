"""Personal values stay out of bundles and reports."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from seqrank.components.deploy import deploy
from seqrank.components.forget import forget
from seqrank.components.publish import publish
from seqrank.core.errors import ConflictError
from seqrank.core.workspace import Workspace
from seqrank.features.encoding.vocabulary import Vocabulary
from seqrank.release.registry import Registry
from tests.components.test_forget import holding
from tests.safety.service import Service
from tests.stored.test_formats import ADDRESSES_AND_MARKS
from tests.workspaces import clubs_log, log_config, make_dataset, run_in_process

USERS = pd.DataFrame({"user_id": range(400), "city": ["Rarest", *["Oslo", "Lima", "Pune"] * 133]})
USERS["email"] = "person" + USERS.user_id.astype(str) + "@example.com"
QUICK = "train={models: [din], epochs: 4}"
BOTH = "data.users.fields={email: categorical, city: categorical}"


def test_init_does_not_propose_an_address_and_a_run_does_not_read_it(tmp_path):
    from typer.testing import CliRunner

    from seqrank.cli.main import app

    config = log_config(tmp_path, users=USERS, **clubs_log())
    files = ["--events", config.data.events.path, "--users", config.data.users.path]
    assert CliRunner().invoke(app, ["init", str(tmp_path / "shop"), *files]).exit_code == 0
    assert "email: " not in (tmp_path / "shop/params.yaml").read_text()
    assert [field.name for field in make_dataset(config, tmp_path).contract.user_fields] == ["city"]


def test_a_value_that_few_users_share_enters_no_bundle_or_report_even_if_it_is_asked_for(tmp_path):
    log = clubs_log()
    log["impressions"]["query"] = log["impressions"].user_id.map(lambda n: "Rarest" if n == 0 else "shoes")
    config = log_config(tmp_path, QUICK, BOTH, users=USERS, **log)
    run_in_process(config)
    for folder in ("registry", "reports"):
        assert holding(Path(config.workdir, folder), "@example.com") == []
        assert holding(Path(config.workdir, folder), "Rarest") == []
    assert holding(Path(config.workdir, "registry"), "Oslo")


def test_forget_takes_a_users_values_out_of_the_bundles_of_format_1_and_others_rank_as_before(tmp_path):
    shutil.unpack_archive(ADDRESSES_AND_MARKS, tmp_path, filter="data")
    workspace = Workspace(tmp_path / "workspace")
    service, asked = Service(workspace), {"user_id": "8", "item_ids": ["1", "2"]}
    before = service.post("/rank", asked).scores
    assert {path.relative_to(tmp_path).parts[0] for path in holding(tmp_path, "person0@")} == {
        "workspace",
        "bentoml",
    }

    # BentoML reads its home once, so this takes a process of its own.
    command = [sys.executable, "-m", "seqrank", "forget", "0", "--workdir", str(workspace)]
    subprocess.run(command, env=os.environ | {"BENTOML_HOME": str(tmp_path / "bentoml")}, check=True)
    assert holding(tmp_path, "person0@") == holding(tmp_path, "Rarest") == []
    service.refresh()
    assert service.post("/rank", asked).scores == pytest.approx(before, abs=1e-6)
    bundle = service.worker.loaded.champion.ranker.bundle
    assert bundle.card.id == Registry(workspace).read().champion.bundle
    assert "person8@example.com" in Vocabulary.load(bundle.folder).values["user.email"]


def test_a_run_that_an_erasure_overtakes_stops_and_leaves_nothing_of_the_user(tmp_path):
    log = clubs_log()
    config = log_config(tmp_path / "site", QUICK, **log)
    run_in_process(config)
    workspace = Workspace(config.workdir)
    (run,) = workspace.runs.local().glob("[!.]*")
    shutil.copytree(run, tmp_path / "trained")

    log["events"].assign(user_id="gone-5f0c").tail(9).to_csv(config.data.events.path, index=False)
    make_dataset(config, tmp_path / "prepared")
    shutil.copytree(workspace.staging.local(), tmp_path / "staged")
    forget(workspace, ["gone-5f0c", "7"])
    shutil.copytree(
        tmp_path / "staged", workspace.staging.local(), dirs_exist_ok=True
    )  # it was still ingesting

    with pytest.raises(ConflictError, match="erased during this run"):
        publish(config, tmp_path / "prepared/manifest", tmp_path / "prepared/dataset", tmp_path / "published")
    assert holding(Path(config.workdir), "gone-5f0c") == []
    with pytest.raises(ConflictError, match="erased during this run"):
        deploy(config, tmp_path / "trained/verdict", [tmp_path / "trained/models/din"])
