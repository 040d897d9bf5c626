"""What gives data its meaning is decided once, shown, and changed only by the config."""

import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from seqrank.cli.main import app
from seqrank.core.errors import InputError
from seqrank.core.journal.factory import journal_of
from seqrank.core.schema import event_key, impression_key
from seqrank.core.workspace import SavedConfig
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.release.ab_test import compare, in_trial, start_trial
from tests.safety.service import load
from tests.workspaces import clubs_log, log_config, make_dataset


def checked(config, folder):
    (folder / "params.yaml").write_text(config.model_dump_json(exclude_defaults=True))
    return (
        CliRunner()
        .invoke(app, ["check", "--config", str(folder / "params.yaml")], catch_exceptions=False)
        .stdout
    )


def test_a_new_behaviour_is_reported_and_changes_no_label_until_the_config_says_so(tmp_path, caplog):
    log = clubs_log()
    views = log["impressions"].query("label == 1")[["user_id", "item_id", "timestamp"]]
    events = pd.concat([log["events"], views.assign(timestamp=views.timestamp + 1000)]).assign(
        behavior="view"
    )
    config = log_config(tmp_path, events=events, impressions=log["impressions"].drop(columns="label"))
    clicks = load(config).timeline.impressions.label.sum()

    events.tail(1).assign(behavior="click", user_id="stray").to_csv(tmp_path / "events.csv", index=False)
    assert load(config).timeline.impressions.label.sum() == clicks > 1000
    assert 'New behaviours: "click"' in caplog.text
    assert "view, as decided by the first events" in checked(config, tmp_path)

    chosen = log_config(tmp_path, "data.attribution.behaviors=[click]", events=events.tail(1))
    assert "click, as decided by data.attribution.behaviors" in checked(chosen, tmp_path)


def test_a_target_that_the_log_lacks_fails_the_check_with_a_suggestion(tmp_path):
    events = clubs_log()["events"].assign(behavior=["view", "buy"] * 2000)
    with pytest.raises(InputError, match=r'names "purchase", but .* Did you mean "buy"\?'):
        checked(log_config(tmp_path, "requests.target_behaviors=[purchase]", events=events), tmp_path)


@pytest.mark.parametrize("spell", [str, lambda row: "|".join(map(str, row)), lambda row: str(np.array(row))])
def test_a_column_of_floats_is_a_vector_and_never_tags(tmp_path, spell):
    vectors = np.random.default_rng(0).normal(size=(40, 32)).round(4).tolist()
    items = pd.DataFrame({"item_id": range(40), "embedding": list(map(spell, vectors)), "tags": "1|2|3|4"})
    dataset = make_dataset(log_config(tmp_path, items=items, **clubs_log()), tmp_path)
    assert [(field.name, field.kind) for field in dataset.contract.item_fields] == [("tags", "multi")]
    assert "vector, 32 numbers" in checked(log_config(tmp_path, items=items, **clubs_log()), tmp_path)


def test_a_field_that_leaves_the_config_leaves_the_model_though_its_file_is_gone(tmp_path):
    def fields(names, **tables):
        config = log_config(tmp_path, f"data.items.fields={names}", **clubs_log(), **tables)
        return [field.name for field in load(config).contract.item_fields]

    items = pd.DataFrame({"item_id": range(40), "brand": "b", "price": 1.5})
    assert fields("{brand: categorical, price: numeric}", items=items) == ["brand", "price"]
    assert fields("{brand: categorical}", items=items.head(30)) == ["brand"]
    assert fields("{brand: categorical, price: numeric}", items=items.head(20)) == ["brand", "price"]


def test_a_trial_reports_its_target_and_each_behaviour_apart(site):
    def sampled(registry_state):
        registry_state.version("v2").verdict.sampled_negatives = True

    site.overrides += ["requests.target_behaviors=[buy]"]
    site.workspace.root.save(SavedConfig(config=site.config))
    site.registry.update(sampled)
    trial, shown, done = start_trial(site.workspace, "v2", 0.5), [], []
    for number, user_id in enumerate(f"visitor{number}" for number in range(600)):
        row, time = {"user_id": user_id, "item_id": "i1"}, trial.started
        shown.append(row | {"timestamp": time, "key": impression_key(user_id, "i1", time, None, None)})
        behavior = "buy" if in_trial(trial, user_id) else "return"
        key = event_key(user_id, "i1", behavior, time + 5)
        done += [row | {"timestamp": time + 5, "behavior": behavior, "key": key}] * (number % 4 == 0)
    with journal_of(site.workspace, read_published(site.workspace).store) as journal:
        journal.append("impressions", shown)
        journal.append("events", done)
    report, buys = compare(site.workspace), sum(each["behavior"] == "buy" for each in done)
    assert (report.trial.clicks, report.champion.clicks) == (buys, 0)
    text = "\n".join(report.lines())
    assert re.search(r"Rate of buy .* the trial is ahead", text)
    assert re.search(rf"return: {len(done) - buys} under the champion and 0 in the trial", text)
