"""Text and vector fields, from files to /rank."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from seqrank.components.forget import forget
from seqrank.components.ingest import ingest
from seqrank.core.documents import digest
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.manifest import Manifest
from seqrank.features.data.tables import Requests
from seqrank.features.encoding.projection import Projection
from seqrank.features.encoding.vocabulary import Vocabulary
from seqrank.features.encoding.words import word_lists
from seqrank.features.offline.dataset import Dataset
from seqrank.features.signals.registry import signal_columns
from seqrank.ingest.log.commit import commit
from seqrank.models.registry import build_network
from seqrank.models.training.export import load_network
from seqrank.models.training.warm_start import load_parent_weights
from seqrank.release.registry import Registry
from seqrank.release.report.reliance import reliance
from seqrank.release.report.study import case_study
from seqrank.scoring.bundle import Bundle
from tests.features.encoding.stationers import release, scored_in_a_file, stationers_log, vector
from tests.features.offline.test_point_in_time import FIXED, assert_identical, dataset_of, training_rows
from tests.safety.service import Service
from tests.workspaces import HOUR, START, clubs_log, log_config

NOW = START + 49 * HOUR
NEW = [
    {
        "item_id": "mug",
        "title": "Green MUGS\nfor tea " + "." * 600,
        "image": vector(1),
        "valid_from": NOW - 1,
    },
    {"item_id": "tent", "title": "Green tent", "image": vector(2), "valid_from": NOW - 1},
    {"item_id": "red mug", "title": "Red tea mug", "image": vector(1), "valid_from": NOW - 1},
]
ASKED = {
    "user_id": "41",
    "item_ids": ["mug", "tent", "red mug", "5", "unheard of"],
    "context": {"query": "green things", "query_vector": vector(1)},
    "timestamp": NOW,
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stationers")
    config = log_config(folder, *FIXED, "train.epochs=2", **stationers_log())
    release(config, folder)
    return config, Dataset.load(folder / "dataset"), folder


@pytest.fixture
def config(shop, tmp_path):
    shutil.copytree(shop[0].workdir, tmp_path / "copy")
    return shop[0].model_copy(update={"workdir": str(tmp_path / "copy")})


def hash_of(word):
    return str(word_lists(pa.array([word]))[0][0])


def signals_at(dataset, user, items, time, **context):
    timeline = dataset.timeline
    users = timeline.users.numbers(pa.chunked_array([[user]]))
    numbers = timeline.items.numbers(pa.chunked_array([items]))
    table = pa.table({name: [value] * len(items) for name, value in context.items()})
    request = Requests.unlabelled(users, np.array([time]), np.array([len(items)]), numbers, table)
    signals = next(dataset.replay().batches(request)).inputs.signals
    return {each.name: signals[:, at] for each, at in signal_columns(dataset.contract)}


def test_titles_queries_and_vectors_are_recognised(shop):
    assert {field.key: (field.kind, field.space) for field in shop[1].contract.content} == {
        "item.image": ("vector", "item.image"),
        "item.title": ("text", ""),
        "user.bio": ("text", ""),
        "user.taste": ("vector", "user.taste"),
        "context.query": ("text", ""),
        "context.query_vector": ("vector", "item.image"),
    }


def test_kinds_go_by_name_then_by_values_and_never_change_by_themselves(tmp_path):
    def kinds(*settings, **columns):
        items = pd.DataFrame({"item_id": range(60), **columns})
        ingest(log_config(tmp_path, *settings, items=items, events=clubs_log()["events"]), tmp_path / "out")
        return Manifest.load(tmp_path / "out")

    sentences = [f"Buyers say that it lasts {n} days" for n in range(60)]
    texts = {"product_name": "Mug", "short_description": "a|b", "review": sentences}
    others = {"brand_name": "Acme", "path": "Home > Kitchen > Mugs", "title_id": sentences, "query": 7}
    assert kinds(**texts, **others).fields("items") == {
        **dict.fromkeys(texts, "text"),
        **dict.fromkeys(others, "categorical"),
    }

    workspace = Workspace(tmp_path / "workspace")
    commit(workspace, kinds("data.items.fields={title: categorical}", title=sentences))
    assert kinds(title=sentences[::-1]).fields("items") == {"title": "categorical"}
    renamed = kinds("data.items.fields={title_text: {column: title, kind: text}}", title=sentences)
    assert renamed.fields("items")["title_text"] == "text"
    assert renamed.fields("items").keys() - renamed.unread.get("items", ()) == {"title_text"}


def test_signals_equal_their_definitions(shop):
    dataset, log, time = shop[1], stationers_log(), START + 45 * HOUR
    events, items = log["events"].sort_values("timestamp"), log["items"]
    past = events[(events.user_id == 41) & (events.timestamp < time)].item_id.tolist()
    asked, texts = [5, 6, 17], [set(each) for each in word_lists(pa.array(items.title)).to_pylist()]
    found = signals_at(dataset, "41", [*map(str, asked)], time, query="red teas unheard")

    shared = [np.mean([len(texts[a] & texts[b]) / len(texts[a]) for b in past]) for a in asked]
    np.testing.assert_allclose(found["text_similarity.words"][:, 0], shared, atol=1e-6)

    snapshot = dataset.log.similarity(dataset.windows.gate_from, dataset.contract.state.similarity)
    own = snapshot.vectors[dataset.timeline.items.numbers(pa.chunked_array([items.item_id.astype(str)]))]
    own = own - own.mean(axis=0)

    def described(item):
        having = ([n for n, text in enumerate(texts) if word in text] for word in texts[item])
        total = sum(own[rows].sum(axis=0) / (len(rows) + 5) for rows in having)
        return total / np.linalg.norm(total)

    cosines = np.array([[described(a) @ described(b) for b in past] for a in asked])
    recent = np.average(cosines, axis=1, weights=0.75 ** np.arange(len(past))[::-1])
    expected = np.column_stack([cosines.mean(axis=1), recent, cosines[:, -1], cosines.max(axis=1)])
    np.testing.assert_allclose(found["text_similarity.audience"][:, :4], expected, atol=1e-5)

    # Item 5 is "red pot | no. 5". Of the items, 24 are red, 10 have "tea" and none has "unheard".
    rarity = np.log(121 / (np.array([24, 10, 0]) + 0.5))
    assert found["query_match.words"][0, 4:7] == pytest.approx([1 / 3, rarity[0] / rarity.sum(), 1 / 4])


def test_a_posted_item_is_ranked_by_what_it_is_and_alike_on_every_path(config, tmp_path):
    service = Service(config.workdir)
    described = {each["item_id"]: {"title": each["title"], "image": each["image"]} for each in NEW}
    in_passing = service.post("/rank", ASKED | {"item_attributes": described}).scores
    service.record("items", *NEW)
    posted = service.post("/rank", ASKED).scores
    assert posted == pytest.approx(in_passing, abs=1e-6)
    assert posted == pytest.approx(scored_in_a_file(config, tmp_path, ASKED, NEW), abs=1e-5)

    asked = ASKED | {"item_context": {"red mug": {"query": "red things"}}}
    apart = service.post("/rank", asked).scores
    assert apart == pytest.approx(scored_in_a_file(config, tmp_path, asked, NEW), abs=1e-5)
    assert apart["red mug"] > posted["red mug"] + 0.1
    assert apart["mug"] == pytest.approx(posted["mug"], abs=1e-6)


@pytest.mark.parametrize("model", ["din", "dmr", "rib"])
def test_every_model_learns_the_topic_and_the_query(shop, tmp_path, model):
    assert Bundle(shop[2] / "models" / model / "bundle").card.export_gap < 1e-5
    scores = scored_in_a_file(shop[0], tmp_path, ASKED, NEW, model)
    assert scores["mug"] > max(scores["tent"], scores["red mug"]) + 0.1


def test_bad_content_is_refused_or_named(config):
    service = Service(config.workdir)
    short = service.post("/rank", ASKED | {"context": {"query": "", "query_vector": [0.5, 1]}})
    assert short.body["missing_context"] == ["query", "query_vector"]
    for attributes in ({"title": ["a", "b"]}, {"image": "a mug"}, {"image": "1\x00"}):
        assert service.post("/items", {"items": [{"item_id": "x", **attributes}]}).status == 422


def test_nothing_after_the_training_cut_changes_training(shop, tmp_path):
    log, late = stationers_log(), START + 40 * HOUR
    after = log["impressions"].timestamp >= late
    log["impressions"].loc[after, ["query", "query_vector"]] = "zanzibar red mug", json.dumps([1.5] * 12)
    changes = log["items"].assign(title="red zanzibar", image=json.dumps([9.5] * 12), valid_from=late)
    listed = changes[:9].assign(item_id=range(500, 509), valid_from=START - 1)
    log["items"] = pd.concat([log["items"].assign(valid_from=START - 1), changes, listed])
    renamed = log["users"].assign(bio="red zanzibar", valid_from=late)
    log["users"] = pd.concat([log["users"].assign(valid_from=START - 1), renamed])
    clicks = log["events"].assign(item_id=lambda rows: 500 + rows.item_id % 9, timestamp=late)
    log["events"] = pd.concat([log["events"], clicks])

    plain, shaken = shop[1], dataset_of(tmp_path, *FIXED, **log)
    assert plain.contract == shaken.contract
    assert digest(plain.vocabulary) == digest(shaken.vocabulary)
    assert_identical(training_rows(plain), training_rows(shaken))
    # A word's vector is as old as its snapshot, so a request's own click never shapes it.
    before, since = (
        shaken.log.similarity(cut, shaken.contract.state.similarity).words for cut in (late, late + 1)
    )
    word = np.array([[int(hash_of("zanzibar"))]], np.int32)
    assert (before.total, since.total) == (120, 129)
    assert before.rarity("title", word) > 5 > 0.1 > since.rarity("title", word)


def test_a_bundle_has_only_words_that_users_share_and_forget_takes_them_out(config):
    def words():
        registry = Registry(Workspace(config.workdir))
        vocabulary = Vocabulary.load(registry.fetch(registry.read().champion.bundle))
        assert vocabulary.projections["user.taste"] == Projection.random(6, 6)
        return {*vocabulary.values["context.query"], *vocabulary.values["user.bio"]}

    service = Service(config.workdir)
    before = service.post("/rank", ASKED).scores
    assert {hash_of("things"), hash_of("wombats")} < words()
    assert hash_of("zanzibar") not in words()
    forget(Workspace(config.workdir), ["3"])
    assert hash_of("things") in words()
    assert hash_of("wombats") not in words()
    assert Service(config.workdir).post("/rank", ASKED).scores == pytest.approx(before, abs=0.02)


def test_a_warm_start_turns_the_weights_with_the_axes(shop):
    dataset, parent = shop[1], shop[2] / "models/din/bundle"
    old, turned = dataset.vocabulary.projections["item.image"], Projection.random(12, 12)
    turned = Projection(centre=old.centre, axes=turned.axes)
    projections = dataset.vocabulary.projections | {"item.image": turned}
    network = build_network("din", dataset.contract, {})
    assert load_parent_weights(
        network, dataset.vocabulary.model_copy(update={"projections": projections}), parent
    )
    before, after = (
        each.attributes.vectors[0](torch.from_numpy(projection.coordinates(np.array([vector(1)]))))
        for each, projection in ((load_network(parent), old), (network, turned))
    )
    torch.testing.assert_close(before, after)


def test_the_report_names_the_content_that_a_model_relies_on(shop):
    bundle = Bundle(shop[2] / "models/din/bundle")
    assert case_study(shop[1], bundle)
    named = {each.name for each in reliance(shop[1], bundle)}
    assert {"title", "image", "query", "taste", "query_match", "text_similarity"} < named
