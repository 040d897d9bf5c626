"""Other teams use the same store through Feast's own CLI and API."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from feast import FeatureStore

import seqrank.feature_repo
from seqrank.core import clock
from seqrank.feature_repo.publishing.materialize import clear
from seqrank.feature_repo.store.client import open_store
from seqrank.feature_repo.store.online_io import read_rows
from seqrank.feature_repo.views import CountersView
from tests.feature_repo.logs import DAY, PROFILE, SPEC, START, VIEWS, Log, random_events

USERS = {
    "user_id": ["1", "1", "2"],
    "valid_from": [None, START + 1000, None],
    "age": [20.0, 21.0, None],
    "likes": [["a"], ["a", "b"], ["c"]],
}


def feast_cli(repository, *arguments, **variables):
    command = [Path(sys.executable).with_name("feast"), "-c", repository, *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_feast_apply_and_materialize_rebuild_the_published_rows(log):
    published = log.add(events=random_events(0), users=pa.table(USERS)).publish()
    counters, ids = CountersView(state=SPEC), [str(each) for each in range(130)]
    before = [log.stored(view) for view in (VIEWS.history, PROFILE, counters)]
    for view in (VIEWS.history, PROFILE, counters):
        clear(open_store(log.workspace, published.store, overwrite=True), view, ids)

    if published.store.redis:
        FeatureStore(log.workspace.feast.path).materialize(
            clock.to_datetime(0), clock.to_datetime(START + DAY)
        )
    else:
        log.workspace.feast.remove("registry.db")
        feast_cli(
            Path(seqrank.feature_repo.__file__).resolve().parent, "apply", SEQRANK_WORKDIR=str(log.workspace)
        )
        feast_cli(log.workspace.feast.path, "materialize", "1970-01-01", "2024-01-01")

    theirs = FeatureStore(log.workspace.feast.path)
    assert [read_rows(theirs, view, ids) for view in (VIEWS.history, PROFILE)] == before[:2]
    for rebuilt, ours in zip(read_rows(theirs, counters, ids[:30]), before[2][:30], strict=True):
        np.testing.assert_allclose(rebuilt[0], ours[0], rtol=1e-9)
        assert rebuilt[1:] == ours[1:]
    service = theirs.get_feature_service(VIEWS.name)
    answer = theirs.get_online_features(service, [{"user_id": "1"}], full_feature_names=True).to_dict()
    assert answer[f"{VIEWS.history.name}__item_ids"] == [before[0][1][0]]
    assert answer[f"{PROFILE.name}__age"] == [21]


def test_historical_features_see_only_what_is_strictly_earlier(tmp_path):
    events = {
        "user_id": ["1"] * 3,
        "item_id": ["a", "b", "a"],
        "timestamp": [START, START + 1000, START + DAY],
    }
    # Others, who move the site's clock along.
    crowd = {
        "user_id": list("vwxyz") * 2,
        "item_id": ["c"] * 10,
        "timestamp": [START] * 5 + [START + DAY] * 5,
    }
    log = Log(tmp_path).add(
        events=pa.table({name: events[name] + crowd[name] for name in events}), users=pa.table(USERS)
    )
    log.publish()
    moments = [clock.to_datetime(START + later) for later in (0, 1000, 1001, DAY + 1)]
    asked = pd.DataFrame({"user_id": "1", "item_id": "a", "event_timestamp": moments})
    features = [
        f"{VIEWS.history.name}:item_ids",
        f"{PROFILE.name}:age",
        f"{CountersView(state=SPEC).name}:counts",
    ]
    found = FeatureStore(log.workspace.feast.path).get_historical_features(asked, features).to_arrow()
    found = found.sort_by("event_timestamp").to_pydict()
    assert found["item_ids"] == [None, ["a"], ["a", "b"], ["a", "b", "a"]]
    assert found["age"] == [20, 20, 21, 21]
    assert found["counts"][0] is None
    np.testing.assert_allclose([each[1:3] for each in found["counts"][1:]], [[1, 1], [1, 1], [1.5, 2]])


def test_typeguard_stays_on_for_other_libraries():
    assert "TYPEGUARD_DISABLE" not in os.environ
