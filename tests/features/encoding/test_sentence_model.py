"""A pretrained sentence model is fetched once, pinned in the bundle, and gives the same scores everywhere."""

import os
import shutil

import pytest

from seqrank.core.errors import InputError, SeqrankError
from seqrank.features.encoding import sentence_model
from seqrank.features.encoding.sentence_model import SentenceModel, fetch, text_keys
from seqrank.features.offline.dataset import Dataset
from seqrank.scoring.model_card import verified_card
from tests.features.encoding.stationers import release, scored_in_a_file, stationers_log
from tests.features.encoding.test_content import NOW, signals_at
from tests.safety.service import Service
from tests.workspaces import log_config, make_dataset

MODEL = "Xenova/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A champion that was trained with a folder's model. Only CI downloads it."""
    from huggingface_hub import hf_hub_download

    folder, in_ci = tmp_path_factory.mktemp("sentences"), bool(os.environ.get("CI"))
    (folder / "model").mkdir()
    for name in ("onnx/model.onnx", "tokenizer.json"):
        try:
            shutil.copy(hf_hub_download(MODEL, name, local_files_only=not in_ci), folder / "model")
        except OSError:
            reason = f"{MODEL} is not here. `hf download {MODEL} onnx/model.onnx tokenizer.json` fetches it."
            (pytest.fail if in_ci else pytest.skip)(reason)
    log = stationers_log()
    log = {"events": log["events"], "items": log["items"][["item_id", "title"]]} | {
        "impressions": log["impressions"].drop(columns="query_vector")
    }
    config = log_config(folder, f"features.sentence_model={folder}/model", "train.models=[din]", **log)
    return config, release(config, folder), folder


def test_a_query_matches_a_title_by_its_meaning(shop):
    pen, mug, tent, dog = signals_at(Dataset.load(shop[2] / "dataset"), "1", [*"0923"], NOW, query="puppy")[
        "query_match.vectors"
    ]
    assert dog > max(pen, mug, tent)


def test_the_bundle_is_whole_and_a_posted_item_scores_as_in_a_file(shop, tmp_path):
    config, bundle, folder = shop
    new = [{"item_id": "cup", "title": "A cup for coffee. " * 200, "valid_from": NOW - 1}]
    asked = {"user_id": "41", "item_ids": ["cup", "5", "x"], "context": {"query": "teacup"}, "timestamp": NOW}
    shutil.copytree(config.workdir, tmp_path / "copy")
    moved = (folder / "model").rename(folder / "moved")
    try:
        service = Service(tmp_path / "copy")
        service.record("items", *new)
        in_a_file = scored_in_a_file(config, tmp_path, asked, new)
        assert service.post("/rank", asked).scores == pytest.approx(in_a_file, abs=1e-5)
    finally:
        moved.rename(folder / "model")

    # No trace of a query is in the bundle, while the dataset has them all.
    key = text_keys(["red zanzibar"]).tobytes()
    assert not [file.name for file in bundle.iterdir() if key in file.read_bytes()]
    assert key in (folder / "dataset" / f"{sentence_model.OF_REQUESTS}keys.npy").read_bytes()

    copy = shutil.copytree(bundle, tmp_path / "bundle")
    (copy / sentence_model.TOKENIZER).write_text("{}")
    with pytest.raises(SeqrankError, match=r"checksum of sentence_tokenizer\.json"):
        verified_card(copy)


def test_the_next_run_embeds_only_the_new_titles(shop, tmp_path, monkeypatch):
    config, embedded, embed = shop[0], [], SentenceModel.embed
    monkeypatch.setattr(SentenceModel, "embed", lambda self, text: embedded.append(text) or embed(self, text))
    (tmp_path / "more.csv").write_text("item_id,title\nnew,A kettle | no. 500\n")
    items = config.data.items.model_copy(update={"path": str(tmp_path / "more.csv")})
    make_dataset(
        config.model_copy(update={"data": config.data.model_copy(update={"items": items})}), tmp_path
    )
    assert [text for text in embedded if "no." in text] == ["A kettle | no. 500"]


def test_a_model_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(InputError, match="is no folder, and could not be fetched"):
        fetch("./no/such/folder", tmp_path)  # refused for its form, before any download
    with pytest.raises(InputError, match=r"needs tokenizer\.json"):
        fetch(str(tmp_path), tmp_path)
    for name in ("model.onnx", "tokenizer.json"):
        (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="does not run as a sentence model"):
        fetch(str(tmp_path), tmp_path)


@pytest.mark.skipif(not os.environ.get("CI"), reason="Only CI downloads from the Hugging Face Hub.")
def test_a_model_from_the_hub_is_the_same_as_from_a_folder(shop, tmp_path):
    assert fetch(f"{MODEL}@main", tmp_path) == verified_card(shop[1]).contract.sentence_model
