"""What was gated is what is served, also when each candidate has an input of its own."""

import numpy as np
import pandas as pd
import pytest

import seqrank
from seqrank.components.score import score
from seqrank.core.errors import SeqrankError
from seqrank.core.workspace import Workspace
from seqrank.release.registry import Registry
from seqrank.serving.api.rank_handlers import RankHandlers
from seqrank.serving.deployment import smoke_test
from tests.safety.service import Service
from tests.workspaces import HOUR, START, clubs_log, log_config, run_in_process

BM25 = {"1": 0.2, "2": 2.9, "3": 1.4}


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """A log in which only a search score tells the clicks apart."""
    log = clubs_log(coin_flips=True)
    shown = log["impressions"]
    shown["bm25"] = (shown.label * 1.5 + np.random.default_rng(0).random(len(shown)) * 2).round(2)
    shown["page"] = np.where(shown.request_id % 2, "search", "home")
    settings = (
        "data.impressions.fields={bm25: numeric, page: categorical}",
        "train={models: [din], epochs: 4}",
    )
    config = log_config(tmp_path_factory.mktemp("search"), *settings, **log)
    assert run_in_process(config).verdict.figures["din"].gauc > 0.8
    return config


def smoke_test_champion(config):
    registry = Registry(Workspace(config.workdir))
    smoke_test.run_smoke_test(config, registry.fetch(registry.read().champion.bundle))


def test_http_python_and_score_rank_alike_by_item_context(search, tmp_path):
    time, own = START + 49 * HOUR, {item_id: {"bm25": value} for item_id, value in BM25.items()}
    asked = {"user_id": "7", "item_ids": list(BM25), "context": {"page": "search"}, "timestamp": time}
    answer = Service(search.workdir).post("/rank", asked | {"item_context": own})
    assert list(answer.scores)[-1] == "1"
    assert "missing_context" not in answer.body

    in_python = seqrank.load_champion(search.workdir).rank(**asked, item_context=own)
    rows = {"user_id": "7", "item_id": list(BM25), "timestamp": time, "page": "search", "bm25": BM25.values()}
    pd.DataFrame(rows).to_csv(tmp_path / "asked.csv", index=False)
    score(search, tmp_path / "asked.csv", tmp_path / "scores.csv", {})
    in_a_file = dict(zip(BM25, pd.read_csv(tmp_path / "scores.csv").score, strict=True))
    assert dict(in_python) == pytest.approx(answer.scores, abs=1e-5) == in_a_file


def test_a_request_without_an_input_is_told_and_counted(search):
    from prometheus_client import REGISTRY

    def count():
        return REGISTRY.get_sample_value("seqrank_missing_context_total", {"field": "bm25"}) or 0

    service, before = Service(search.workdir), count()
    asked = {"user_id": "7", "item_ids": ["1", "2"], "context": {"page": "home"}}
    assert service.post("/rank", asked).body["missing_context"] == ["bm25"]
    assert service.post("/rank", asked | {"item_context": {"1": {"bm25": 1}}}).body["missing_context"] == [
        "bm25"
    ]
    service.refresh()
    assert count() == before + 2


def test_the_smoke_test_fails_if_the_service_loses_an_input(search, monkeypatch):
    rank = RankHandlers.rank

    def deaf(self, request):
        return rank(self, request.model_copy(update={"item_context": {}}))

    monkeypatch.setattr(RankHandlers, "rank", deaf)
    with pytest.raises(SeqrankError, match="scores differ"):
        smoke_test_champion(search)


def test_the_smoke_test_fails_if_the_service_leaves_an_item_out(search, monkeypatch):
    rank = RankHandlers.rank

    def careless(self, request):
        return rank(self, request.model_copy(update={"item_ids": request.item_ids[:-1]}))

    monkeypatch.setattr(RankHandlers, "rank", careless)
    with pytest.raises(SeqrankError, match="left out 1 of"):
        smoke_test_champion(search)
