"""Sources in a real PostgreSQL."""

import sys
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from seqrank.core.config import load_config, parse_config
from seqrank.core.config.data import Source
from seqrank.core.errors import InputError
from seqrank.core.schema import TABLES
from seqrank.ingest.log import query_files
from seqrank.ingest.reading import cursor_ranges
from seqrank.ingest.reading.cursor_ranges import NewRows
from seqrank.ingest.reading.database import open_query
from tests.cli.in_process import seqrank
from tests.source_servers import insert
from tests.workspaces import HOUR, START, clubs_log

EVENTS = "CREATE TABLE events (id serial, user_id text, item_id text, timestamp timestamptz)"


@pytest.fixture
def database(postgres_server, monkeypatch):
    monkeypatch.setenv("SEQRANK_SQL_PASSWORD", postgres_server.password)
    with postgres_server.database() as opened:
        yield opened


def add(connection, *rows):
    """Each row is a user and an hour."""
    for user, hour in rows:
        values = "(%s, 'a', to_timestamp(%s))"
        connection.execute(
            f"INSERT INTO events (user_id, item_id, timestamp) VALUES {values}",
            (user, (START + hour * HOUR) / 1000),
        )


def users(site):
    return "".join(sorted(user for (user,) in site.rows("events", "user_id")))


def read_now(manifest):
    return sum(
        each.stats.rows
        for each in manifest.deliveries
        if each.batch == manifest.batch and each.table == "events"
    )


def day_of_shop(day):
    log = clubs_log(day, users=60, start=START + day * 48 * HOUR)
    for frame in log.values():
        frame["timestamp"] = pd.to_datetime(frame.timestamp, unit="ms", utc=True)
    log["events"] = log["events"].assign(
        behavior=np.resize(["view", "buy", "view"], 600), dwell=np.resize([1.5, None], 600)
    )
    log["impressions"] = log["impressions"].assign(label=log["impressions"].label > 0, page='höme "1", x')
    numbers = np.arange(40 + day)
    log["items"] = pd.DataFrame(
        {
            "item_id": numbers,
            "price": numbers + 0.25 + day * (numbers == 3),
            "brand": [f"b{n % 4}" if n % 9 else None for n in numbers],
        }
    )
    log["users"] = pd.DataFrame({"user_id": range(60), "plan": np.resize(["free", "paid", "paid"][day:], 60)})
    return log


def test_daily_runs_give_the_same_log_as_the_same_rows_in_files(database, new_site, monkeypatch):
    (connection, url), queried, filed = database, new_site(), new_site()
    monkeypatch.setattr(query_files, "FILE_ROWS", 1000)
    connection.execute("""
        CREATE TABLE events (user_id int, item_id bigint, timestamp timestamptz, behavior text, dwell real);
        CREATE TABLE impressions (
            request_id bigint, user_id int, item_id int, timestamp timestamp, label boolean, page varchar);
        CREATE TABLE items (item_id int, price numeric(8, 2), brand text);
        CREATE TABLE users (user_id int, plan text)""")
    connection.execute("ALTER DATABASE postgres SET timezone = 'Asia/Kathmandu'")
    for day in range(2):
        connection.execute("TRUNCATE items, users")
        paths = {}
        for table, frame in day_of_shop(day).items():
            insert(connection, table, frame)
            paths[table] = filed.write(f"{table}.csv", frame.to_csv(index=False))
        ours, theirs = queried.load(**dict.fromkeys(TABLES, url)), filed.load(**paths)
        assert read_now(ours) == 600
        assert (ours.spans, ours.default_clicks) == (theirs.spans, theirs.default_clicks)
        for table in TABLES:
            assert ours.fields(table) == theirs.fields(table)
            assert sorted(map(str, queried.rows(table))) == sorted(map(str, filed.rows(table))) != []
    assert queried.load(**dict.fromkeys(TABLES, url)) == ours


def test_ties_late_commits_and_failed_runs_lose_no_row(database, postgres_server, site, monkeypatch):
    connection, url = database
    monkeypatch.setattr(cursor_ranges, "RANGE_ROWS", 2)
    connection.execute(EVENTS)
    add(connection, ("a", 0), ("b", 1), ("c", 100), ("d", 101), ("e", 200), ("f", 201))
    with postgres_server.connect(autocommit=False) as slow:
        add(slow, ("g", 0.5))
        site.load(events=url)
        assert users(site) == "abcdef"
    add(connection, ("h", 201), ("i", 202))
    site.stage(events=url)  # a run that ends before it commits
    manifest = site.load(events=url)
    assert users(site) == "abcdefghi"
    assert read_now(manifest) == 7  # all but the range of c and d


@pytest.mark.parametrize(
    "cursor", ["n", "n / 7.0", "md5(n::text)", "md5(n::text)::uuid", "'2024-01-01'::date + n"]
)
def test_every_row_is_read_whatever_the_order_of_insertion(database, cursor, monkeypatch):
    connection, url = database
    monkeypatch.setattr(cursor_ranges, "RANGE_ROWS", 3)
    monkeypatch.setattr(cursor_ranges, "MOST_RANGES", 8)
    connection.execute("CREATE TABLE t (id serial, n int)")
    source, random = (
        Source(path=url, query=f'SELECT id, {cursor} AS "The: 100%" FROM t -- all'),
        np.random.default_rng(0),
    )
    seen, stored, inserted = set(), None, 0
    for day in range(14):
        values = [*random.integers(10 * day, 10 * day + 11, 5).tolist(), *[[], [None], [3], [9999]][day % 4]]
        connection.execute("INSERT INTO t (n) SELECT unnest(%s::int[])", [values])
        inserted += len(values)
        with open_query("events", source) as query:
            new = NewRows(query, "The: 100%", stored)
            seen |= {row[0] for row in new.rows()}
            stored = new.ranges
            assert list(NewRows(query, "The: 100%", stored).rows()) == []
        assert seen == set(range(1, inserted + 1))
        assert len(stored.ranges) <= 8


def test_a_click_that_is_written_into_its_impression_later_is_read(database, site):
    connection, url = database
    connection.execute(EVENTS)
    add(connection, ("a", 0))
    connection.execute(
        "CREATE TABLE impressions AS SELECT user_id, item_id, timestamp, false AS label FROM events"
    )
    site.load(events=url, impressions=url)
    connection.execute("UPDATE impressions SET label = true")
    site.load(events=url, impressions=url)
    assert site.rows("impressions", "label") == [(1,)]


def test_a_changed_query_replaces_its_rows_unless_the_database_has_purged_some(database, site, caplog):
    connection, url = database
    connection.execute(EVENTS)
    add(connection, ("a", 0), ("b", 1), ("c", 2), ("d", 50))

    def without(user, **data):
        return site.load(
            events={"path": url, "query": f"SELECT * FROM events WHERE user_id <> '{user}';"}, **data
        )

    site.load(events=url, exclude={"days": "2023-11-17"})
    assert users(site) == "abc"
    site.load(events=url)
    assert users(site) == "abcd"
    earlier = without("b").deliveries[0].source.rpartition("-")[0]
    assert users(site) == "acd"
    connection.execute("DELETE FROM events WHERE user_id = 'a'")
    without("c")
    assert users(site) == "abcd"
    assert f'add "{earlier}-*" to data.exclude.files' in caplog.text
    without("c", exclude={"files": f"{earlier}-*"})
    assert users(site) == "bd"


def test_init_and_check_and_the_password_is_nowhere(database, postgres_server, tmp_path, monkeypatch):
    connection, url = database
    connection.execute("CREATE TABLE clicks (customer_id uuid, sku text, created_at timestamptz)")
    connection.execute("""
        INSERT INTO clicks SELECT md5((n % 9)::text)::uuid, n % 7, to_timestamp(1700000000 + n)
        FROM generate_series(1, 300) n""")
    monkeypatch.chdir(tmp_path)
    query = "SELECT * FROM clicks WHERE sku::int <> 0 AND sku NOT LIKE ':x%'"
    runs = [seqrank("init", ".", "--events", url, "--query", f"events={query}"), seqrank("check")]
    assert [run.returncode for run in runs] == [0, 0], runs
    assert "258, of 9 users and 6 items" in runs[1].stdout
    assert load_config(Path("params.yaml")).data.events.query == query
    runs.append(seqrank("step", "ingest", "out=artifacts/manifest"))  # as DVC runs it
    assert runs[2].returncode == 0

    monkeypatch.setenv("SEQRANK_SQL_PASSWORD_EVENTS", f"{postgres_server.password}!")
    runs.append(seqrank("check"))
    assert "password authentication failed" in " ".join(runs[3].stderr.split())
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(postgres_server.password[-16:].encode() in each for each in [*written, str(runs).encode()])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"query": "SELECT nothing FROM events"}, 'column "nothing" does not exist'),
        ({"query": "SELECT *, id FROM events"}, 'several columns named "id"'),
        ({"query": "SELECT *, nextval('events_id_seq') FROM events"}, "read-only transaction"),
        ({"cursor": "serial"}, "cursor to one of the query's columns: id, user_id"),
        ({"path": "ftp://127.0.0.1/events.csv"}, "s3://, gs:// or az://"),
    ],
)
def test_mistakes_are_named(database, site, settings, message):
    connection, url = database
    connection.execute(EVENTS)
    add(connection, ("a", 0))
    with pytest.raises(InputError, match=message):
        site.stage(events={"path": url} | settings)


def test_a_missing_driver_is_named_by_its_extra(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InputError, match='its "sql" extra'):
        site.stage(events="postgresql://shop@127.0.0.1/shop")


@pytest.mark.parametrize(
    "url", ["postgresql://u:{}/x@db/shop", "postgresql://db/s?password={}", "az://c/a?sv=1&sig={}"]
)
def test_a_url_with_a_secret_is_refused_without_showing_it(url):
    with pytest.raises(InputError, match="SEQRANK_SQL_PASSWORD") as refusal:
        parse_config("", values={"data.events.path": url.format("hunter2")})
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value, limit=0))
