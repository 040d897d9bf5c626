"""An erased user leaves the log, and nothing brings them back."""

from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqrank.core import clock
from seqrank.core.clock import DAY
from seqrank.core.storage.folder import Folder
from seqrank.core.workspace.erased_users import record_erasures
from seqrank.ingest.log.commit import commit
from seqrank.ingest.log.delete_users import erase
from seqrank.ingest.log.staging import stage_rows

T = 19_724 * DAY


def delivery(site, day):
    rows = "".join(f"{user},a,{T + day * DAY}\n" for user in ("gone-7", "stays"))
    bad = "gone-7,a,never\ngone-7,a\n"
    return {
        "events": site.write(f"{day}.csv", "user_id,item_id,timestamp\n" + rows + bad),
        "impressions": site.write(f"shown{day}.csv", "user_id,item_id,timestamp\n" + rows),
        "users": site.write(f"users{day}.csv", f"user_id,age\ngone-7,{day}\nstays,{day}\n"),
        "max_rejected": 0.5,
    }


def traces(site):
    files = [path for path in Path(site.workspace.root.path).rglob("*") if path.is_file()]
    texts = {
        path: str(pq.read_table(path).to_pylist() if path.suffix == ".parquet" else path.read_text())
        for path in files
    }
    return [path for path, text in texts.items() if "gone-7" in text]


@pytest.mark.parametrize("killed_at", [None, "swap", "remove"])
def test_erasing_leaves_no_trace_and_can_be_killed(site, monkeypatch, killed_at):
    site.load(**delivery(site, 0))
    site.stage(**delivery(site, 1))
    assert {path.parts[-3] for path in traces(site)} == {"log", "staging", "workspace"}
    record_erasures(site.workspace, ["gone-7"])
    if killed_at:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            real = getattr(Folder, killed_at)
            patch.setattr(
                Folder,
                killed_at,
                lambda folder, *rest: 1 / 0 if folder.url.endswith("/log") else real(folder, *rest),
            )
            erase(site.workspace)
        assert ("stays",) in site.rows("events", "user_id")
    assert set(erase(site.workspace).values()) == {0 if killed_at == "remove" else 1}
    assert traces(site) == []

    site.run(**delivery(site, 1))
    live = pa.table({"user_id": ["gone-7", "stays"], "item_id": ["b", "b"], "timestamp": [T, T]})
    commit(site.workspace, stage_rows({"events": live}, "journal", site.manifest(), *[site.workspace] * 2))
    assert traces(site) == []
    assert [len(site.rows(table)) for table in ("events", "impressions", "users")] == [3, 2, 2]


def test_a_run_finishes_an_erasure_and_starts_cold_until_there_is_a_newer_champion(site, monkeypatch):
    champion = SimpleNamespace(name="v1", created=clock.now() - 1)
    monkeypatch.setattr(
        "seqrank.release.registry.Registry.read", lambda _: SimpleNamespace(champion=champion)
    )
    assert site.load(**delivery(site, 0)).parent == "v1"
    record_erasures(site.workspace, ["gone-7"])
    assert site.load().parent is None
    assert site.rows("events", "user_id") == [("stays",)]
    assert site.load(**delivery(site, 1)).parent is None
    champion.created = clock.now() + 1
    assert site.load(**delivery(site, 2)).parent == "v1"


def test_erasing_before_the_first_run(site):
    record_erasures(site.workspace, ["gone-7"])
    assert erase(site.workspace) == {"events": 0, "impressions": 0, "users": 0}
    site.load(**delivery(site, 0))
    assert traces(site) == []
