"""The Python API. test_installed.py compares its scores with the service's."""

import shutil
from datetime import UTC, datetime

import pytest

import seqrank
from seqrank.core import clock
from seqrank.core.journal.factory import journal_of
from seqrank.core.workspace import Workspace
from seqrank.core.workspace.feature_pointer import require_published
from seqrank.feature_repo.store.client import open_store
from seqrank.feature_repo.store.online_io import WHOLE_STORE, write_rows
from seqrank.feature_repo.views import SYNC_MARKER

ITEMS = ["i1", "i2", "i3"]


@pytest.fixture
def workspace(trained, tmp_path):
    return Workspace(shutil.copytree(trained.workdir, tmp_path / "workspace"))


def test_a_champion_follows_live_events_and_leaves_out_what_is_unavailable(workspace):
    champion, published = seqrank.load_champion(str(workspace)), require_published(workspace)
    then = clock.to_datetime(published.watermark + clock.MINUTE)
    before = dict(champion.rank("newcomer", ITEMS, timestamp=then))
    assert before == dict(champion.rank("a stranger", [*ITEMS, "i1"], timestamp=then))
    assert list(before.values()) == sorted(before.values(), reverse=True)

    event = {"user_id": "newcomer", "item_id": "i1", "timestamp": published.watermark + 1, "behavior": "view"}
    with journal_of(workspace, published.store) as journal:
        journal.append("events", [event | {"key": 1}])
        journal.append("availability", [{"item_id": "i3", "available": False}])
    after, other = (dict(champion.rank(user, ITEMS, timestamp=then)) for user in ("newcomer", "a stranger"))
    assert (champion.version, set(after)) == ("v1", {"i1", "i2"})
    assert after["i1"] != other["i1"]
    assert champion.rank("newcomer", ["i3"]) == []

    with pytest.raises(seqrank.InputError, match="timestamp: is in the future"):
        champion.rank("newcomer", ITEMS, timestamp=datetime(2999, 1, 1, tzinfo=UTC))
    with pytest.raises(seqrank.InputError, match="list of ids"):
        champion.rank("newcomer", "i1")


def test_a_champion_that_is_absent_or_lost_is_named(workspace):
    shutil.rmtree(workspace.features.local())
    with pytest.raises(seqrank.SeqrankError, match="cannot be loaded"):
        seqrank.load_champion(str(workspace))
    shutil.rmtree(workspace.registry.local())
    with pytest.raises(seqrank.InputError, match="has no champion"):
        seqrank.load_champion(str(workspace))


def test_an_emptied_store_is_named_and_not_read_as_if_all_users_were_new(workspace):
    feast = open_store(workspace, require_published(workspace).store, overwrite=True)
    write_rows(feast, SYNC_MARKER, [WHOLE_STORE], [[None]], [datetime.now(UTC)])
    with pytest.raises(seqrank.SeqrankError, match=r"online store .* is empty"):
        seqrank.load_champion(str(workspace))
