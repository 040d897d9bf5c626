"""`seqrank score`, and its agreement with `/rank` and with PyTorch."""

import shutil
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import torch

from seqrank.components.score import prepare, score
from seqrank.core.errors import InputError
from seqrank.core.workspace import Workspace
from seqrank.features.offline.dataset import Dataset
from seqrank.models.training.dataloader import as_batches
from seqrank.models.training.export import load_network
from seqrank.models.training.trainer import predict_scores
from seqrank.release.registry import Registry
from seqrank.serving.deployment.ephemeral_server import ephemeral_service
from tests.pipelines.test_days import stored
from tests.safety.service import Service
from tests.serving.sites import Site
from tests.workspaces import HOUR


@pytest.fixture(scope="module")
def dataset(trained):
    return Dataset.load(next(Path(trained.workdir).glob("runs/*/dataset")))


@pytest.fixture(scope="module")
def requests(dataset):
    """After the log's end, with unknown users and items."""
    random, timeline = np.random.default_rng(0), dataset.timeline
    users = [*random.choice(timeline.users.ids["id"].to_pylist(), 10), "stranger", "007"]
    rows = [
        (f"r{number}", user, timeline.end + number * HOUR, item)
        for number, user in enumerate(users)
        for item in [*random.choice(timeline.items.ids["id"].to_pylist(), 6, replace=False), "NA", "novelty"]
    ]
    frame = pd.DataFrame(rows, columns=["request_id", "user_id", "timestamp", "item_id"])
    context = timeline.impressions.context
    return frame.assign(**{name: context[name][0].as_py() for name in context.column_names})


def scored(config, frame, folder, model=None, **later):
    frame.to_csv(folder / "requests.csv", index=False)
    for table, rows in later.items():
        rows.to_csv(folder / f"{table}.csv", index=False)
    paths = {table: str(folder / f"{table}.csv") for table in later}
    score(config, folder / "requests.csv", folder / "scores.csv", paths, model)
    answer = pd.read_csv(folder / "scores.csv", dtype={"item_id": str}, keep_default_na=False)
    assert answer.columns.tolist() == ["request_id", "item_id", "score"]
    assert (
        answer[["request_id", "item_id"]].to_numpy().tolist()
        == frame[["request_id", "item_id"]].to_numpy().tolist()
    )
    return answer.score.to_numpy()


@pytest.mark.parametrize("model", ["din", "dmr", "rib"])
def test_rank_score_and_pytorch_agree(trained, requests, tmp_path, model):
    config, registry = trained, Registry(Workspace(trained.workdir))
    from_file = scored(config, requests, tmp_path, model)

    from_service, workdir = [], shutil.copytree(trained.workdir, tmp_path / "workspace")
    with ephemeral_service(str(workdir), registry.fetch(registry.read().bundle_of(model)), 180) as url:
        for _, rows in requests.groupby("request_id", sort=False):
            first = rows.iloc[0]
            body = {
                "user_id": first.user_id,
                "item_ids": rows.item_id.tolist(),
                "timestamp": int(first.timestamp),
            }
            answer = httpx.post(
                f"{url}/rank", json=body | {"context": first.iloc[4:].to_dict()}, timeout=60
            ).json()
            assert not answer["degraded"]
            from_service += rows.item_id.map(
                {item["item_id"]: item["score"] for item in answer["items"]}
            ).tolist()
    np.testing.assert_allclose(from_service, from_file, atol=1e-5)
    np.testing.assert_allclose(pytorch_scores(config, tmp_path / "requests.csv", model), from_file, atol=1e-5)
    assert from_file.std() > 0.01


def pytorch_scores(config, path, model):
    job = prepare(config, path, {}, model)
    scores = predict_scores(
        load_network(job.bundle.folder), as_batches(job.replay, job.requests, 64, torch.device("cpu"))
    )
    return scores[np.argsort(job.order)]


def test_order_subsets_and_labels_do_not_matter_and_the_workspace_is_only_read(trained, requests, tmp_path):
    before, whole = stored(Path(trained.workdir)), scored(trained, requests, tmp_path)
    some = requests.sample(30, random_state=0)
    np.testing.assert_allclose(scored(trained, some.assign(label=1), tmp_path), whole[some.index], atol=1e-6)
    assert len(scored(trained, requests[:0], tmp_path)) == 0
    assert stored(Path(trained.workdir)) == before


def test_later_events_count_only_after_they_happened(trained, requests, tmp_path):
    asked = requests[requests.request_id == "r3"]
    click = asked[["user_id", "item_id", "timestamp"]][:1].assign(behavior="view")
    before, alone = stored(Path(trained.workdir)), scored(trained, asked, tmp_path)
    np.testing.assert_array_equal(scored(trained, asked, tmp_path, events=click), alone)
    assert (
        np.abs(
            scored(trained, asked, tmp_path, events=click.assign(timestamp=click.timestamp - 1)) - alone
        ).max()
        > 1e-3
    )
    assert stored(Path(trained.workdir)) == before


def test_a_request_from_within_the_log_does_not_see_its_future(trained, dataset, requests, tmp_path):
    """More events after the request, however many, leave its score alone."""
    moment = dataset.windows.validation_from
    asked = requests[requests.request_id == "r3"].assign(timestamp=moment)
    pairs = pd.DataFrame({"user_id": np.repeat(np.arange(50), 8), "item_id": asked.item_id.tolist() * 50})
    flood = pairs.assign(timestamp=moment + np.arange(400), behavior="view")
    np.testing.assert_allclose(
        scored(trained, asked, tmp_path, events=flood), scored(trained, asked, tmp_path), atol=1e-6
    )


def test_mistakes_are_named(trained, requests, tmp_path):
    with pytest.raises(InputError, match='din, dmr, rib, and no "dien"'):
        scored(trained, requests, tmp_path, "dien")
    with pytest.raises(InputError, match="timestamp"):
        scored(trained, requests.drop(columns="timestamp"), tmp_path)
    with pytest.raises(InputError, match="not the requests file"):
        score(trained, tmp_path / "requests.csv", tmp_path / "requests.csv", {})


def test_late_events_count_from_their_arrival_and_then_as_in_the_service(trained, requests, tmp_path):
    asked = requests[requests.request_id == "r3"]
    now, user = int(asked.timestamp.iloc[0]), asked.user_id.iloc[0]
    happened = now - 50 * HOUR + np.arange(6) * HOUR
    late = pd.DataFrame(
        {"user_id": user, "item_id": asked.item_id[:6], "timestamp": happened, "behavior": "view"}
    )
    for time in (now - 40 * HOUR, now):  # from within the log, and after it
        then = asked.assign(timestamp=time)
        waiting = scored(trained, then, tmp_path, events=late.assign(received_at=now))
        np.testing.assert_allclose(waiting, scored(trained, then, tmp_path), atol=1e-7)

    arrived = scored(trained, asked, tmp_path, events=late.assign(received_at=now - 1))
    assert np.abs(arrived - waiting).max() > 1e-3
    service = Service(Site(trained, tmp_path).workspace)
    service.record("events", *late.to_dict("records"))
    body = {"user_id": user, "item_ids": asked.item_id.tolist(), "timestamp": now}
    served = service.post("/rank", body | {"context": asked.iloc[0, 4:].to_dict()}).scores
    np.testing.assert_allclose(asked.item_id.map(served), arrived, atol=1e-5)
