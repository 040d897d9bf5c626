"""`POST /identify`, on two workers in this process."""

import pytest

from seqrank import load_champion
from seqrank.components.forget import forget
from seqrank.components.recommend import all_users
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace.feature_pointer import read_published
from seqrank.feature_repo.publishing.push_recent import push_events
from seqrank.serving.api.endpoints import EXAMPLES
from seqrank.serving.in_process import LoadedChampion
from tests.safety.service import Service
from tests.servers import redis_server  # noqa: F401
from tests.serving.sites import ITEMS, Site


def browse(site, service, item_id, *ids):
    """Each of these users and visitors is shown an item, and views it."""
    row = {"item_id": item_id, "timestamp": site.tick()}
    for table, more in (("impressions", {}), ("events", {"behavior": "view"})):
        service.record(table, *(each | row | more for each in ids))


def scores(site, service, **who):
    answer = service.post("/rank", who | {"item_ids": ITEMS, "timestamp": site.now + 1})
    return pytest.approx(answer.scores, abs=1e-5)


def identify(service, anonymous_id, user_id, **more):
    return service.post("/identify", {"anonymous_id": anonymous_id, "user_id": user_id, **more}).body


def push(site, service):
    """Moves the live rows from the worker's memory to the store, as its background tasks would."""
    features, published = service.worker.loaded.features, read_published(site.workspace)
    with journal_of(site.workspace, published.store) as journal:
        push_events(features.feast, published, list(journal.entries(0)))
        features.consumer.pending.drop_pushed(journal.head())


def test_a_visitors_rows_are_the_users_on_every_worker_through_a_move_and_a_run(
    trained,
    tmp_path,
    redis_server,  # noqa: F811
):
    site = Site(trained, tmp_path)
    first, second = Service(site.workspace), Service(site.workspace)
    visitor, user, twin = {"session_id": "s1"}, {"user_id": "ann"}, {"user_id": "twin"}

    def assert_linked():
        """The twin has done under one id what the user and the visitor have done under two."""
        served = scores(site, second, **user)
        assert served == scores(site, first, **twin).expected
        champion = load_champion(str(site.workspace))
        assert dict(champion.rank("ann", ITEMS, timestamp=site.now + 1)) == served
        pages = [second.recommended(each, 200, timestamp=site.now + 1) for each in ("ann", "twin")]
        assert pages[0] == pages[1]
        assert "i6" not in pages[0]
        assert [each for each, _ in champion.recommend("ann", 200, timestamp=site.now + 1)] == pages[0]
        return served

    browse(site, first, "i12", user, twin)
    browse(site, first, "i6", visitor, twin)
    alone, as_visitor = scores(site, second, **user), scores(site, second, **visitor)
    assert as_visitor == scores(site, first, user_id="session:s1").expected
    assert as_visitor != scores(site, first, session_id="s2").expected
    before = {"user_id": "ann", "item_ids": ITEMS, "timestamp": site.now + 1}

    assert identify(first, "s1", "ann", timestamp=site.now + 1) == {"linked": True}
    site.tick()
    assert assert_linked() != alone.expected
    assert identify(second, "s1", "ann") == {"linked": True}
    browse(site, first, "i18", visitor, twin)
    assert_linked()
    second.worker.breaker.report("a test")
    assert scores(site, second, **user) == scores(site, second, **twin).expected
    second.worker.breaker.report(None)

    site.overrides.append(f"store.url={redis_server.url}")
    site.nightly_load()
    for service in (first, second):
        service.refresh()
    assert second.worker.loaded.features.consumer.links.live("ann") == []  # so a request reads one row
    earlier, twin_then, now = site.offline([before, before | twin, before | {"timestamp": site.now + 1}])
    assert now == assert_linked()
    assert earlier != pytest.approx(twin_then, abs=1e-5)

    # On Redis, a row of a published link, and a new link. The workers read both from the store.
    browse(site, first, "i24", visitor, twin)
    browse(site, first, "i30", {"session_id": "s3"}, twin)
    assert identify(first, "s3", "ann") == {"linked": True}
    push(site, second)
    assert_linked()

    assert forget(site.workspace, ["ann"]).linked.erased == ["session:s1", "session:s3"]
    second.refresh()
    stranger = scores(site, second, user_id="stranger").expected
    assert scores(site, second, **user) == stranger == scores(site, second, **visitor)
    for ids in (("s4", "ann"), ("s1", "twin")):
        assert identify(second, *ids) == {"linked": False, "reason": "erased"}


def test_no_mistake_gives_a_user_the_rows_of_another(trained, tmp_path):
    site = Site(trained, tmp_path)
    service, kiosk = Service(site.workspace), {"session_id": "kiosk"}
    browse(site, service, "i6", kiosk, {"user_id": "twin"})
    assert identify(service, "kiosk", "ann", timestamp=site.tick()) == {"linked": True}
    browse(site, service, "i12", kiosk)
    device = scores(site, service, **kiosk)

    shared = {"linked": False, "reason": "shared"}
    assert identify(service, "kiosk", "bob", timestamp=site.now - 60_000) == shared
    assert identify(service, "kiosk", "ann") == shared
    assert identify(service, "u7", "bob") == {"linked": True}  # session u7 is not user u7
    assert scores(site, service, user_id="ann") == scores(site, service, user_id="twin").expected
    assert scores(site, service, user_id="bob") == scores(site, service, user_id="stranger").expected
    assert scores(site, service, **kiosk) == device.expected

    events = [{"session_id": "long", "item_id": f"i{n}", "timestamp": site.tick()} for n in range(100)]
    service.record("events", *events)
    assert identify(service, "long", "cat") == {"linked": True}
    push(site, service)  # the store keeps only the newest events
    assert len(page := service.recommended("cat", 200)) >= 10
    assert not {event["item_id"] for event in events} & {*page}
    assert "cat" in all_users(site.workspace, LoadedChampion(site.workspace)).to_pylist()

    for field, wrong in (
        ("user_id", "session:kiosk"),
        ("user_id", "Guest"),
        ("user_id", 0),
        ("user_id", None),
        ("anonymous_id", "undefined"),
        ("anonymous_id", " "),
        ("anonymous_id", "s" * 512),
        ("timestamp", "2999-01-01"),
    ):
        answer = service.post("/identify", EXAMPLES["identify"] | {field: wrong})
        assert (answer.status, answer.body["field"]) == (422, field), answer.body
    assert service.post("/identify", EXAMPLES["identify"]).body == {"linked": True}
    assert service.post("/rank", {"item_ids": ITEMS}).body["field"] == "user_id"
