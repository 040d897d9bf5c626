"""The re-ranker, from its training to the service, on a log in which each story leads to the next."""

import shutil

import numpy as np
import pandas as pd
import pytest

import seqrank
from seqrank.core.clock import MINUTE
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.features.offline.dataset import Dataset
from seqrank.features.offline.replay import FeatureCutoffs
from seqrank.pipelines.local import run_pipeline
from seqrank.release.registry import Registry
from seqrank.release.verdict import TRENDING
from seqrank.scoring.bundle import Bundle
from seqrank.scoring.model_card import RERANKER
from seqrank.scoring.objectives import per_click, probability
from seqrank.scoring.retrieval.past_requests import Cases, past_features, past_sources
from seqrank.serving.in_process import LoadedChampion
from tests.workspaces import START, log_config

USERS, VISIT, GAP = 2000, 5, 10 * MINUTE
ITEMS = [str(story) for story in range(100, 500, 50)]


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    """Users read `VISIT` stories in a row. Stories come and go, so a snapshot soon knows none of them."""
    user, step = np.divmod(np.arange(USERS * VISIT), VISIT)
    first = np.arange(USERS) // 4 + np.random.default_rng(0).integers(80, size=USERS)
    times = START + user * GAP + step * 1000
    read = pd.DataFrame(
        {"user_id": user, "item_id": first[user] + step, "timestamp": times, "behavior": "read"}
    )
    liked = read[::7].assign(behavior="like", timestamp=times[::7] + 500)
    settings = "train.models=[din]", "objectives=[read, like]", "requests.repeats=false"
    config = log_config(tmp_path_factory.mktemp("news"), *settings, events=pd.concat([read, liked]))
    assert run_pipeline(config).outcome == "promoted"
    return Workspace(config.workdir)


def test_the_verdict_and_the_report_show_that_it_beats_the_trending_count(news):
    figures = Registry(news).read().champion.verdict.recommendations
    ours, trending = figures["din"], figures[TRENDING]
    assert ours.recall >= ours.hit_rate > 1.5 * trending.hit_rate > 0
    assert ours.ndcg > 0.6
    page = next(news.root.local().glob("reports/**/*.html")).read_text()
    assert all(f"{each.hit_rate:.4f}" in page and f"{each.coverage:.1%}" in page for each in figures.values())


def test_the_service_draws_and_scores_as_the_replay_does(news):
    champion, data = LoadedChampion(news), Dataset.load(next(news.root.local().glob("runs/*/dataset")))
    timeline, bundle, user_id = data.timeline, champion.model.ranker.bundle, str(USERS - 20)
    body = {"user_id": user_id, "timestamp": timeline.end + 1, "exclude_seen": False, "top_k": 300}
    (page,) = champion.recommend(champion.prepare(body | {"objective": "read"}), [user_id])

    user = timeline.users.ids["id"].to_pylist().index(user_id)
    cases = Cases(np.array([user], np.int32), np.array([timeline.end + 1]), np.zeros(1), np.zeros(1, bool))
    data.summary.cuts.append(timeline.end)  # the snapshot that was published
    replay, cutoffs = data.replay(), FeatureCutoffs.at(cases.time)
    ((sources, offered),) = past_sources(data, replay, cases, cutoffs)
    drawn = sources.draw(300, offered & champion.consumer.availability.offered()[: len(offered)])
    assert champion.consumer.items.ids.names(drawn) == page.candidates
    # In another order and without the other half, which must not matter.
    some = drawn[::-2]
    (features,) = past_features(replay, bundle, cases, cutoffs, [some], [sources.evidence(some)])
    (batch,) = replay.batches(cases.with_candidates([some]))
    chances = probability(bundle.reranker.logits(features))
    expected = chances * per_click(data.contract, bundle.outputs(batch))[:, 0]
    np.testing.assert_allclose(page.scores[::-2], expected, atol=1e-5)
    assert 0.1 < sum(page.scores) < 10


def test_objectives_keep_the_proportions_that_the_model_predicts(news):
    champion, user_id = seqrank.load_champion(str(news)), str(USERS - 20)

    def recommended(objective):
        page = champion.recommend(user_id, filter={"item_id": ITEMS}, objective=objective)
        return np.array([each.score for each in sorted(page)])

    def ranked(objective):
        return np.array([each.score for each in sorted(champion.rank(user_id, ITEMS, objective=objective))])

    read, like = recommended("read"), recommended("like")
    np.testing.assert_allclose(like / read, ranked("like") / ranked("read"), rtol=1e-4)
    np.testing.assert_allclose(recommended({"read": 1, "like": -3}), read - 3 * like, rtol=1e-4)
    assert not np.allclose(read, ranked("read"), rtol=0.1)


def test_a_past_request_sees_no_event_from_its_own_time_on(news):
    data = Dataset.load(next(news.root.local().glob("runs/*/dataset")))
    cases = Cases.of(data, data.windows.gate).evenly(50)
    replayed = past_sources(data, data.replay(), cases, FeatureCutoffs.at(cases.time))
    for time, item, (sources, offered) in zip(cases.time, cases.item, replayed, strict=True):
        assert time - 10 * GAP < sources.trends.window[:, 0].max() < time
        assert item not in sources.seeds
        assert data.timeline.first_seen[offered].max() < time


def test_a_changed_reranker_is_refused(news, tmp_path):
    folder = shutil.copytree(Registry(news).fetch(Registry(news).read().champion.bundle), tmp_path / "bundle")
    (folder / RERANKER).write_bytes(b"")
    with pytest.raises(SeqrankError, match=f"checksum of {RERANKER}"):
        Bundle(folder)
