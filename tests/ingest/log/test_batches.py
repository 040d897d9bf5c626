"""Files that are read in parallel come out as if each had been a run of its own."""

import random
import uuid

import pytest

from seqrank.core.clock import DAY, HOUR
from seqrank.core.errors import InputError
from seqrank.core.storage.folder import Folder
from seqrank.ingest.reading.sources import InputFile
from tests.cluster.servers import using_storage

T = 19_724 * DAY
EVENTS = "user_id,item_id,timestamp"


def csv(header, *rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def outcome(site, table):
    all_stats = [
        each.stats.model_dump(exclude={"since"}) for each in site.manifest().deliveries if each.table == table
    ]
    return (
        sorted(map(str, map(sorted, map(dict.items, site.rows(table))))),
        all_stats,
        site.manifest().fields(table),
    )


def both_ways(new_site, table, files, **settings):
    together, in_turn = new_site(), new_site()
    for site in (together, in_turn):
        if table != "events":
            site.load(events=site.write("events.csv", csv(EVENTS, ("u", "a", T))))
        for number, content in enumerate(files):
            site.write(f"in/{number}.csv", content)
            if site is in_turn or number == len(files) - 1:
                site.load(**{table: str(site.folder / "in")}, engine={"shard_rows": 100}, **settings)
    assert outcome(together, table) == outcome(in_turn, table)
    return together


@pytest.mark.parametrize("seed", range(2))
def test_repeats_and_later_clicks(new_site, seed):
    chance = random.Random(seed)
    pool = [
        (chance.choice("uvw"), chance.randrange(9), T + chance.randrange(9) * 8 * HOUR) for _ in range(150)
    ]
    sent = [[(*row, chance.choice(["", 0, 1])) for row in chance.sample(pool, 60)] for _ in range(4)]
    sent.append([*sent[0], ("new", 1, T, 0)])
    site = both_ways(new_site, "impressions", [csv(EVENTS + ",label", *rows) for rows in sent])
    best = {}
    for *row, label in (row for rows in sent for row in rows):
        best[tuple(map(str, row))] = max(best.get(tuple(map(str, row)), -1), -1 if label == "" else label)
    found = site.rows("impressions", "user_id", "item_id", "timestamp", "label")
    assert sorted((*map(str, row), -1 if label is None else label) for *row, label in found) == sorted(
        (*row, label) for row, label in best.items()
    )


def test_an_earlier_file_decides_how_a_later_one_is_read(new_site):
    """A spelling, a field's kind, and a time that only the longer log makes plausible."""
    header = EVENTS + ",behavior,event_id"
    late = [("u", "a", T + 100 * DAY + n, "view", f"l{n}") for n in range(30)]
    files = [
        csv(header, ("u", "a", T + 99 * DAY, "view", "e0")),
        csv(header, ("u", "a", T, "Buy", "e1")),
        csv(header, ("u", "a", T + 1, "buy", "e2")),
        csv(header, ("u", "a", T + 2, "view", "e3"), *late),
        csv(header, ("v", "a", T + 3, "view", "e1"), ("v", "a", T + 4, "view", "e4")),
        csv(header + ",price", ("u", "b", T + 5, "view", "e5", "cheap")),
        csv(header + ",price", ("u", "c", T + 6, "view", "e6", "1.5")),
    ]
    site = both_ways(new_site, "events", files, max_rejected=0.5)
    rows = site.rows("events", "event_id", "user_id", "behavior")
    assert {("e2", "u", "Buy"), ("e3", "u", "view"), ("e1", "u", "Buy")} <= set(rows)
    assert len(rows) == 38
    assert sorted(site.rows("items", "item_id", "price")) == [("b", "cheap"), ("c", "1.5")]


def test_the_first_bad_file_of_many_is_named(site):
    for number in range(6):
        site.write(f"in/{number}.csv", csv(EVENTS, ("u", "a", "never" if number in (3, 5) else T + number)))
    with pytest.raises(InputError, match=r"3\.csv line 2: .* add 3\.csv@\w+ to data\.exclude\.files"):
        site.stage(events=str(site.folder / "in"))


def test_sources_on_s3_are_downloaded_once(site, s3_server, monkeypatch):
    fetched, fetch = [], InputFile.fetch
    monkeypatch.setattr(InputFile, "fetch", lambda file, to: fetched.append(file.name) or fetch(file, to))
    with using_storage(s3_server):
        source = Folder(f"s3://seqrank/{uuid.uuid4().hex}")
        source.write("_SUCCESS", b"")
        for day in range(3):
            source.write(f"day={day}/part.csv", csv(EVENTS, (f"u{day}", "a", T + day * DAY)).encode())
            site.load(events=source.url if day else f"{source}/day=*/*.csv")
        with pytest.raises(InputError, match=r"Cannot read s3://.*/absent\.csv: no such file"):
            site.stage(events=f"{source}/absent.csv")
    assert site.rows("events", "user_id") == [("u0",), ("u1",), ("u2",)]
    assert fetched == [f"day={day}/part.csv" for day in range(3)]
