"""The live counters against a run's own reading of the same rows."""

import random
from itertools import batched, product

import numpy as np
import pyarrow as pa
import pytest

from seqrank.core.clock import MINUTE
from seqrank.core.journal.base import JournalEntry
from seqrank.core.schema import event_key, impression_key
from seqrank.features.data.tables import MAX_SLATE
from seqrank.features.online import seen_keys
from seqrank.features.online.item_snapshot import ItemState
from seqrank.features.online.stream_bootstrap import RecentKeys
from seqrank.ingest.sorting.sort_log import sort_log
from seqrank.serving.runtime.journal_consumer import JournalConsumer
from tests.feature_repo.logs import SPEC, START, Log

SPECS = (SPEC, SPEC.model_copy(update={"bounded": False}))


@pytest.fixture(autouse=True)
def few_impressions_suffice(monkeypatch):
    monkeypatch.setattr("seqrank.core.workspace.manifest.LIVE_IMPRESSIONS", 1)


def traffic(seed):
    """Impressions and events of a few users on a few items, so that many compete for one click."""
    random, rows = np.random.default_rng(seed), []
    for time in (START + np.sort(random.choice(300 * MINUTE, 400, replace=False))).tolist():
        user_id, item_id = map(str, random.integers(4, size=2))
        row = {"user_id": user_id, "item_id": item_id, "timestamp": time}
        if random.random() < 0.5:
            behavior = str(random.choice(["view", "buy"]))
            rows.append(
                ("events", row | {"behavior": behavior, "key": event_key(user_id, item_id, behavior, time)})
            )
        else:
            label, position = [None, 0][random.integers(2)], [None, 3][random.integers(2)]
            key = impression_key(user_id, item_id, time, None, position)
            rows.append(("impressions", row | {"label": label, "position": position, "key": key}))
    return rows


def tables(rows):
    return {
        table: pa.Table.from_pylist([row for kind, row in rows if kind == table])
        for table in ("events", "impressions")
    }


def crowd(time):
    """Enough users at one moment to bring both clocks there, live and in a run."""
    rows = [{"user_id": f"crowd{number}", "item_id": "z", "timestamp": time} for number in range(10)]
    events = (row | {"behavior": "buy", "key": event_key(row["user_id"], "z", "buy", time)} for row in rows)
    shown = (row | {"label": 0, "key": impression_key(row["user_id"], "z", time, None, None)} for row in rows)
    return [*(("events", row) for row in events), *(("impressions", row) for row in shown)]


def assert_counted_as_by_a_run(folder, logged, live, one_by_one=False):
    log, live = Log(folder).add(**tables(logged)), live + crowd(START + 301 * MINUTE)
    consumer = JournalConsumer(log.workspace, log.publish(specs=SPECS))
    entries = [JournalEntry(offset, kind, [row]) for offset, (kind, row) in enumerate(live, 1)]
    for batch in batched(entries, 1 if one_by_one else len(entries), strict=True):
        consumer.apply(batch)
    whole = sort_log(log.workspace, log.add(**tables(live)).manifest)
    ids = whole.site.items.ids["id"].to_pylist()
    for spec, counters in product(SPECS, ("activity", "exposures")):
        ours = getattr(consumer.items.state(spec), counters).read(consumer.items.ids.numbers(ids))
        theirs = getattr(ItemState.of(whole, spec), counters).read(np.arange(len(ids), dtype=np.int32))
        # A click that moved to an earlier time has left its mark on when the item was last active.
        for name in ("counts", "totals", "watermark", *["ages"] * (counters == "activity")):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-9)
    return consumer


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_overlap_the_log_repeat_and_come_in_any_order_count_as_in_a_run(
    tmp_path, seed, monkeypatch
):
    monkeypatch.setattr(seen_keys, "LOOSE", 7)
    rows = traffic(seed)
    sent = [each for place in range(150, 400) for each in (rows[place], rows[place - seed])]
    if seed % 2:
        random.Random(seed).shuffle(sent)
    assert_counted_as_by_a_run(tmp_path, rows[:200], sent)


def test_an_impression_reported_after_its_click_or_before_a_cut_gets_that_click_once(tmp_path):
    def shown(user_id, time, label):
        row = {"user_id": user_id, "item_id": "a", "timestamp": time, "label": label}
        return "impressions", row | {"key": impression_key(user_id, "a", time, None, None)}

    def click(user_id, time):
        row = {"user_id": user_id, "item_id": "a", "timestamp": time, "behavior": "view"}
        return "events", row | {"key": event_key(user_id, "a", "view", time)}

    logged = [click("other", START), shown("cut", START + 1, 1)]
    live = [
        click("cut", START + 9 * MINUTE),
        click("late", START + 20 * MINUTE),
        click("late", START + 19 * MINUTE),
    ]
    live += [shown("late", START + 10 * MINUTE, None), shown("late", START + 10 * MINUTE, 1)]
    assert_counted_as_by_a_run(tmp_path, logged, live)


def test_a_slate_that_comes_row_by_row_counts_at_its_whole_length(tmp_path):
    def slate(user_id, size):
        rows = [{"user_id": user_id, "item_id": str(item), "timestamp": START + size} for item in range(size)]
        keys = (impression_key(user_id, row["item_id"], row["timestamp"], None, None) for row in rows)
        return [("impressions", row | {"label": 0, "key": key}) for row, key in zip(rows, keys, strict=True)]

    live = [*slate("few", 6), *slate("many", MAX_SLATE + 2)]
    random.Random(0).shuffle(live)
    consumer = assert_counted_as_by_a_run(tmp_path, crowd(START), live, one_by_one=True)
    counts = consumer.items.state(SPEC).exposures.read(consumer.items.ids.numbers(["0"])).counts
    assert np.hsplit(counts, 3)[2][0, -1] == pytest.approx(1 / 6 + 1 / MAX_SLATE, rel=0.01)


def test_a_row_older_than_the_known_keys_is_left_for_the_next_run():
    seen = seen_keys.SeenKeys(RecentKeys(since=100, keys=np.array([5])))
    assert [seen.add(*row) for row in [(5, 100), (6, 99), (6, 100), (6, 101)]] == [False, False, True, False]
