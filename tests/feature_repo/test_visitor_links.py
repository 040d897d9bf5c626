"""Links between visitors and users, in the log, the sorted arrays and the published features."""

from collections import defaultdict
from itertools import product
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from seqrank.components import forget as component
from seqrank.core.config.engine import EngineConfig
from seqrank.core.config.features import RequestsConfig
from seqrank.core.executor import Executor
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace.erased_users import read_erasures
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.feature_repo.publishing.push_recent import push_events
from seqrank.feature_repo.publishing.view_rows import rows_at
from seqrank.feature_repo.store.online_io import to_history
from seqrank.feature_repo.views import ExposuresView, HistoryView
from seqrank.features.offline import splits
from seqrank.features.offline.sorted_log import STREAMS
from seqrank.features.online import visitor_links
from seqrank.features.online.user_features import UserFeatures
from seqrank.ingest.log import linked_ids
from seqrank.ingest.sorting.sort_log import sort_log
from seqrank.serving.runtime.journal_consumer import JournalConsumer
from tests.components.test_forget import holding
from tests.feature_repo.logs import START, Log
from tests.feature_repo.publishing.test_push_recent import event

USERS, VISITORS = [f"u{n}" for n in range(8)], [f"session:{n}" for n in range(16)]
TIMES = range(START, START + 22)
WHOLE = SimpleNamespace(events_read=1000, user_exposures=1000)


def login(visitor_id, user_id, time=START):
    return {"visitor_id": visitor_id, "user_id": user_id, "valid_from": time}


def traffic(seed):
    """Events and logins in few moments, with ties, shared devices, and events that two ids both have."""
    random = np.random.default_rng(seed)
    events = {
        "user_id": random.choice(USERS[1:] + VISITORS, 400),
        "item_id": random.integers(6, size=400).astype(str),
        "timestamp": START + random.integers(20, size=400),
        "event_id": pa.array(np.arange(400).astype(str), mask=random.random(400) < 0.7),
    }
    drawn = random.choice(VISITORS[1:], 24), random.choice(USERS, 24), START + random.integers(20, size=24)
    logins = map(login, *(each.tolist() for each in drawn), strict=True)
    return pa.table(events), [login(VISITORS[0], USERS[0], START + 9), *logins]


def features_by_time(log):
    """Everyone's whole history and exposures at each of `TIMES`, as training reads them."""
    timeline = log.timeline_of(pa.chunked_array([USERS + VISITORS]), START, WHOLE)
    ids = timeline.users.ids["id"].to_pylist()
    users, times = np.repeat(np.arange(len(ids)), len(TIMES)), np.tile(TIMES, len(ids))

    def read(view):
        rows = rows_at(view, timeline, users, times).build(np.arange(len(users))).select(list(view.columns))
        return [to_history(row.values()) for row in rows.to_pylist()]

    events, shown = read(HistoryView(length=1000)), read(ExposuresView(length=1000, context=()))
    found = (UserFeatures(history, {}, exposures) for history, exposures in zip(events, shown, strict=True))
    return defaultdict(UserFeatures, zip(product(ids, TIMES), found, strict=True))


@pytest.mark.parametrize(("seed", "shard_rows", "shown"), [(0, 10**6, False), (1, 250, True)])
def test_training_reads_what_the_service_would_from_each_login_on_and_counts_no_row_twice(
    tmp_path, monkeypatch, seed, shard_rows, shown
):
    monkeypatch.setattr("seqrank.core.workspace.manifest.LIVE_IMPRESSIONS", 1)
    events, logins = traffic(seed)
    impressions = events.drop_columns("event_id").append_column("label", [np.arange(400) % 2])
    log = Log(tmp_path).add(events=events, impressions=impressions[: 200 * shown])
    executor = Executor(EngineConfig(shard_rows=shard_rows))
    plain = sort_log(log.workspace, log.manifest, executor=executor)
    for part in (logins[:16], logins[8:]):
        log.add(links=pa.Table.from_pylist(part))
    linked = sort_log(log.workspace, manifest := log.manifest, executor=executor)

    live = visitor_links.VisitorLinks(visitor_links.PublishedLinks.none())
    live.add(logins[::-1])
    pointer = log.publish(shard_rows=shard_rows)  # which checks Feast's point-in-time join too
    published = JournalConsumer(log.workspace, pointer).links
    assert list(map(published.get, VISITORS)) == list(map(live.get, VISITORS))
    assert {link.is_shared for user_id in USERS for link in live.live(user_id)} == {False, True}
    without, with_links = map(features_by_time, (plain, linked))
    for user_id, time in product(USERS + VISITORS, TIMES):
        expected, found = without[user_id, time], with_links[user_id, time]
        for link in (each for each in live.live(user_id) if each.since < time):
            expected = link.merge(expected, without[link.visitor_id, time])
        assert found.history.events() == expected.history.events()
        assert found.exposures.events() == expected.exposures.events()
    assert with_links["u0", TIMES[-1]].history.times  # who has rows only as a visitor

    def counted(log):
        windows = [splits._requests(log, RequestsConfig(repeats=False), shard) for shard in log.shards]
        firsts = [log.first_interactions(shard).item for shard in log.shards]
        parts = [[each.key for each in windows], firsts, [log.stream(name, 0).item for name in STREAMS]]
        return [np.concatenate(part).tolist() for part in parts]

    assert counted(linked) == counted(plain)
    assert log.add(links=pa.Table.from_pylist(logins)).manifest == manifest


def test_a_request_reads_only_the_most_recently_active_of_many_visitors():
    links = visitor_links.VisitorLinks(visitor_links.PublishedLinks.none())
    links.add(login(f"session:{number}", "u") for number in range(1000))
    links.touch([event("session:3", "a", START), event("session:unlinked", "a", START)])
    newest = [f"session:{number}" for number in (*range(991, 1000), 3)]
    assert [link.visitor_id for link in links.live("u")] == newest


ANN, BOB, CAT = "ann-5f0c91d2", "bob-77ab03e4", "cat-c2e1d9a0"
PHONE, LAPTOP, KIOSK, TABLET = (f"session:{each}-91d2" for each in ("phone", "laptop", "kiosk", "tablet"))
EVERYONE = {ANN, BOB, CAT, PHONE, LAPTOP, KIOSK, TABLET}


@pytest.fixture
def household(tmp_path):
    """Ann has a phone and a laptop, Bob has a tablet, and both have signed in at a kiosk.

    Some links are in the log, and some only in the journal.
    """
    rows = [event(each, "1", START) for each in sorted(EVERYONE - {LAPTOP})]
    logged = [login(PHONE, ANN), login(KIOSK, ANN), login(TABLET, BOB)]
    log = Log(tmp_path).add(
        events=pa.Table.from_pylist(rows).drop_columns("key"), links=pa.Table.from_pylist(logged)
    )
    published = log.publish()
    with journal_of(log.workspace, published.store) as journal:
        journal.append("events", [event(LAPTOP, "2", START)])
        journal.append("links", [login(LAPTOP, ANN), login(KIOSK, BOB, START + 1)])
        push_events(log.feast, published, list(journal.entries(0)))
    return log


def test_forget_goes_from_a_visitor_to_its_user_and_on_even_if_it_is_cut_short(household, monkeypatch):
    def killed(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:  # by then, the links are gone from the log and the journal
        patch.setattr(component.online, "erase_online", killed)
        with pytest.raises(KeyboardInterrupt):
            component.forget(household.workspace, [PHONE])
    assert component.forget(household.workspace, [PHONE]).linked == ([ANN, KIOSK, LAPTOP], [])
    left = {each for each in EVERYONE if holding(household.workspace.root.local(), each)}
    assert left == {BOB, TABLET, CAT}
    links = JournalConsumer(household.workspace, read_published(household.workspace)).links
    assert [links.get(each) is not None for each in (PHONE, KIOSK, TABLET)] == [False, False, True]
    household.add(links=pa.Table.from_pylist([login(PHONE, CAT), login("session:new", ANN)]))
    assert sum(part.rows for part in household.manifest.partitions("links")) == 1


def test_forget_never_goes_on_to_a_user_who_may_be_someone_else(household, monkeypatch):
    def followed(*given):
        stores = [read_published(household.workspace).store]
        found = linked_ids.linked_ids(household.workspace, stores, given)
        household.workspace.root.remove(linked_ids.UnfinishedErasure.FILE)
        return found

    assert followed(BOB) == ([KIOSK, TABLET], [])
    assert followed(KIOSK) == ([], [ANN, BOB])
    monkeypatch.setattr(linked_ids, "MAX_VISITORS_OF_A_PERSON", 2)
    assert followed(PHONE) == ([], [ANN])
    assert followed(ANN) == ([KIOSK, LAPTOP, PHONE], [])
    assert not read_erasures(household.workspace).users
