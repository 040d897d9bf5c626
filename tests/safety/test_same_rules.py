"""A row means the same, and is checked the same, in a file and over HTTP."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from seqrank.components.score import score
from seqrank.core.errors import InputError
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.core.workspace.manifest import Manifest, files
from seqrank.ingest.log.staging import stage
from tests.safety.service import Service, load
from tests.serving.sites import Site

SPELLINGS = [
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H:%M:%S+05:30", "%Y-%m-%dT%H:%MZ", "%Y-%m-%d"),
    *("%Y%m%dT%H%M%S", "%Y%m%d%H%M", "%Y%m%d", "%d %b %Y", "%Y/%m/%d %I:%M %p", "%Y-%m-32", "%H:%M", "soon"),
]


def times(random):
    moment = datetime(2024, 1, 1, tzinfo=UTC) + timedelta(milliseconds=int(random.integers(6 * 10**9)))
    seconds = moment.timestamp()
    numbers = [int(seconds), seconds, *(int(seconds * 1000) * 1000**n for n in range(3)), 17, -5, 4 * 10**9]
    edge = ["2024-10-27 02:30:00", "2024-03-31 02:30:00", "1.70484E+12", "1976-05-31T14:00:00Z"]
    return [*map(moment.strftime, SPELLINGS), *map(str, numbers), *edge]


def posted(service, table, rows):
    """Each row as the journal has it, or None if it was refused."""
    found = []
    with journal_of(workspace := service.worker.workspace, read_published(workspace).store) as journal:
        for row in rows:
            head, status = journal.head(), service.post(f"/{table}", {table: [row]}).status
            assert status in (200, 422)
            found.append(journal.read(head)[0].rows[0] if journal.head() != head else None)
    return found


def filed(site, table, rows, name):
    """The same from a file. Sources are read with the settings of the site's config."""
    pd.DataFrame(rows).to_csv(path := site.folder / f"{name}.csv", index=False)
    source = getattr(site.config.data, table).model_copy(update={"path": str(path)})
    data = site.config.data.model_copy(update={table: source, "max_rejected": 1, "simulate": None})
    try:
        manifest = stage(data, site.workspace.log.load(Manifest), site.workspace, site.workspace)
    except InputError:
        return []
    own = [
        each for each in manifest.deliveries if each.source.endswith(f"{name}.csv") and each.table == table
    ]
    paths = files(site.workspace, Manifest(deliveries=own), table)
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


@pytest.mark.parametrize("setting", ["timezone=UTC", "timezone=Europe/Berlin", "time_format='%Y%m%d%H%M'"])
def test_a_time_gets_the_same_answer(trained, tmp_path, setting):
    site = Site(trained, tmp_path, f"data.impressions.{setting}")
    spellings = times(np.random.default_rng(len(setting)))
    if "format" in setting:  # a file holds only such times, while callers may also send the usual ones
        spellings = ["202401101200", "197601101200", "202401321200"]
    rows = [{"user_id": "u1", "item_id": "i1", "timestamp": each} for each in spellings]
    over_http = [row and row["timestamp"] for row in posted(Service(site.workspace), "impressions", rows)]
    in_files = [filed(site, "impressions", [row], "one") for row in rows]
    in_files = [
        round(pd.Timestamp(each[0]["timestamp"]).timestamp() * 1000) if each else None for each in in_files
    ]
    assert dict(zip(spellings, over_http, strict=True)) == dict(zip(spellings, in_files, strict=True))
    assert any(over_http) and not all(over_http)


def test_an_id_gets_the_same_answer_and_identity(site, service):
    random = np.random.default_rng(0)
    pieces = ["7", "0", "é", " ", "\xa0", "\u2028", "\x85", "\t", "+", ".", "=", "1.23457E+17", "x" * 300]
    pieces += ["NULL", "undefined", '{"id": 1}']
    ids = ["".join(random.choice(pieces, random.integers(1, 4))) for _ in range(150)]
    rows = [{"user_id": each, "item_id": "i1", "timestamp": site.now - n} for n, each in enumerate(ids)]
    over_http = {(row["user_id"], row["key"]) for row in posted(service, "impressions", rows) if row}
    assert over_http == {(row["user_id"], row["key"]) for row in filed(site, "impressions", rows, "ids")}
    assert 30 < len(over_http) < 140


def test_a_guest_gets_the_same_answer(site, service):
    visitors = [("u1", "7"), (None, "7"), ("NULL", "s2"), ("undefined", None), (None, None), (" ", "\\N")]
    rows = [
        {"user_id": user, "session_id": session, "item_id": "i1", "timestamp": site.now - n}
        for n, (user, session) in enumerate(visitors)
    ]
    over_http = {(row["user_id"], row["key"]) for row in posted(service, "events", rows) if row}
    assert over_http == {(row["user_id"], row["key"]) for row in filed(site, "events", rows, "guests")}
    assert {user for user, _ in over_http} == {"u1", "session:7", "session:s2"}
    answer = service.post("/events", {"events": rows}).body
    assert (answer["accepted"], answer["without_user"]) == (3, 3)
    assert service.post("/events", {"events": [{"item_id": "i1", "timestamp": site.now}]}).status == 422


def test_an_attribute_gets_the_same_answer(site, service):
    texts = [
        "409.0",
        " b ",
        "e\u0301",
        "NULL",
        "\\N",
        "n/a",
        "",
        "a|b",
        '["a", "b"]',
        "1,234.50",
        "1,5",
        "1e3",
        "inf",
    ]
    rows = [
        {"item_id": f"{name} {number}", name: text}
        for name in ("price", "brand", "tags")
        for number, text in enumerate(texts)
    ]

    def stated(found):
        names = ("price", "brand", "tags")
        return {row["item_id"]: [row.get(name) or None for name in names] for row in found if row}

    over_http = stated(posted(service, "items", rows))
    assert over_http == stated(filed(site, "items", rows, "values"))
    assert over_http["price 9"] == [1234.5, None, None]


def test_a_numeric_id_past_the_limit_is_refused(service):
    long, row = 10**3999, {"user_id": "u1", "item_id": "i1", "timestamp": service.watermark}
    answers = [
        service.post("/events", {"events": [row | {name: long}]}) for name in (*row, "event_id", "behavior")
    ]
    answers += [service.post("/rank", {"user_id": "u1", "item_ids": ["i1", long]})]
    answers += [service.post("/items", {"items": [{"item_id": "i1", "brand": long}]})]
    assert [each.status for each in answers] == [422] * 7
    assert answers[-2].body["error"] == "item_ids[1]: is longer than 512 characters."


def test_two_users_who_send_one_event_id_keep_both_events(site, service):
    for user_id in ("first", "second", "second"):
        row = {"user_id": user_id, "item_id": "i1", "timestamp": service.watermark - 5, "event_id": "1"}
        service.record("events", row)
    timeline = load(site.config).timeline
    users = timeline.users.ids["id"].to_pylist()
    assert [np.diff(timeline.events.offsets)[users.index(each)] for each in ("first", "second")] == [1, 1]


def test_an_unknown_behaviour_is_named_in_the_answer_and_in_the_metrics(service):
    from prometheus_client import REGISTRY

    row = {"user_id": "u1", "item_id": "i1", "timestamp": service.watermark}
    assert service.record("events", row | {"behavior": "BUY"}) == {"accepted": 1}
    assert service.record("events", row | {"behavior": "bye"}) == {
        "accepted": 1,
        "unknown_behaviors": ["bye"],
    }
    assert REGISTRY.get_sample_value("seqrank_unknown_behaviors_total", {"behavior": "bye"}) == 1


def test_scores_for_a_spreadsheet_stay_text_and_parquet_is_exact(trained, tmp_path):
    ids = ["=cmd|x", "@a", "+b", "-c", "-7", "+1.5e3", "a=b"]
    asked = {"request_id": "=r", "user_id": "u1", "item_id": ids, "timestamp": "2024-01-09"}
    pd.DataFrame(asked).to_csv(tmp_path / "asked.csv", index=False)
    for name in ("out.csv", "out.parquet"):
        score(trained, tmp_path / "asked.csv", tmp_path / name, {})
    written, exact = pd.read_csv(tmp_path / "out.csv", dtype=str), pd.read_parquet(tmp_path / "out.parquet")
    assert written.item_id.tolist() == ["'=cmd|x", "'@a", "'+b", "'-c", "-7", "+1.5e3", "a=b"]
    assert set(written.request_id) == {"'=r"}
    assert (exact.item_id.tolist(), exact.score.tolist()) == (ids, written.score.map(float).tolist())
