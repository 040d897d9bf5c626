"""`seqrank recommend`. test_recipes.py runs it for all users."""

import json

import pandas as pd
import pytest

from seqrank.components import recommend as batch
from seqrank.core.errors import ConflictError
from seqrank.core.executor import SPARK_DEFAULTS
from tests.cli.in_process import seqrank
from tests.cluster.servers import program
from tests.serving.shop import Shop

USERS = ["u9", "007", "=cmd", "live", "u7", "u300"]


@pytest.fixture(scope="module")
def shop(trained, tmp_path_factory):
    shop = Shop(trained, tmp_path_factory.mktemp("batch"))
    shop.record("items", {"item_id": "posted", "price": 1}, {"item_id": "i70", "available": False})
    shop.record(
        "events", {"user_id": "live", "item_id": "i1", "timestamp": shop.watermark, "behavior": "buy"}
    )
    return shop


@pytest.fixture
def run(shop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch, "PART_USERS", 2)
    (tmp_path / "users.txt").write_text("\n".join([*USERS, "u9", ""]))

    def run(*options, users="users.txt", out="out.parquet", **request):
        body = json.dumps({"timestamp": shop.watermark + 1, **request})
        return seqrank(
            "recommend",
            "--workdir",
            shop.workspace,
            "--users",
            users,
            "--out",
            out,
            "--request",
            body,
            *options,
        )

    return run


@pytest.mark.parametrize("where", ["here", "processes", "spark"])
def test_it_writes_the_services_answers(shop, run, where, monkeypatch):
    if where == "spark":
        program("java")
        monkeypatch.setitem(SPARK_DEFAULTS, "spark.driver.extraJavaOptions", "-XX:TieredStopAtLevel=1")
        monkeypatch.setitem(SPARK_DEFAULTS, "spark.default.parallelism", "1")
    if where != "here":
        monkeypatch.setattr(batch, "PART_USERS", len(USERS))  # so that one process loads the libraries
        monkeypatch.setattr(batch, "USERS_PER_WORKER", 1)
    rules = {
        "filter": {"price": {"max": 30}},
        "max_per": {"category": 2},
        "explore": 0.3,
        "exclude_seen": ["buy"],
    }
    done = run("--top-k", 7, "--workers", 2, "--engine", "spark" if where == "spark" else "duckdb", **rules)
    assert done.returncode == 0, done.stderr
    bodies = ({"user_id": each, "top_k": 7, "timestamp": shop.watermark + 1, **rules} for each in USERS)
    assert pd.read_parquet("out.parquet").to_dict("records") == [
        {"user_id": body["user_id"], "rank": rank, "explored": False, **item}
        for body in bodies
        for rank, item in enumerate(shop.post("/recommend", body).body["items"], 1)
    ]


@pytest.mark.parametrize("name", ["users.csv", "users.parquet", "users.txt"])
def test_a_table_of_users_keeps_its_ids_and_csv_output_has_no_formula(run, name):
    table = pd.DataFrame({"email": "a@example.com", "User ID": USERS})
    if name == "users.txt":
        table["User ID"].to_csv(name, header=["user_id"], index=False)
    else:
        (table.to_csv if name == "users.csv" else table.to_parquet)(name, index=False)
    assert run(users=name, out="out.csv", top_k=1).returncode == 0
    assert pd.read_csv("out.csv", dtype=str).user_id.tolist() == [each.replace("=", "'=") for each in USERS]


def test_no_match_gives_a_file_without_rows(run):
    assert run(filter={"category": "none"}).returncode == 0
    assert pd.read_parquet("out.parquet").shape == (0, 4)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"users": "bare.csv"}, 'no column "user_id"'),
        ({"users": "absent.csv"}, "absent.csv"),
        ({"out": "users.txt"}, "not the file of users"),
        ({"user_id": "u7"}, "cannot have user_id"),
        ({"exclude_seen": ["purchase"]}, "exclude_seen: no event"),
        ({"top_k": 1001}, "top_k: the limit is 1,000"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(run, tmp_path, given, cause):
    (tmp_path / "bare.csv").write_text("u1\nu2\n")
    done = run(**given)
    assert done.returncode == 2
    assert cause in " ".join(done.stderr.split())
    assert sorted(each.name for each in tmp_path.iterdir()) == ["bare.csv", "users.txt"]


def test_a_failure_halfway_leaves_the_earlier_file(run, tmp_path, monkeypatch):
    (tmp_path / "out.parquet").write_text("yesterday's")
    pages = batch.pages

    def failing(champion, request, users):
        if "u7" in users.to_pylist():
            raise OSError("the store went away")
        return pages(champion, request, users)

    monkeypatch.setattr(batch, "pages", failing)
    assert run().returncode == 1
    assert (tmp_path / "out.parquet").read_text() == "yesterday's"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_process_that_finds_another_champion_stops_the_job(shop):
    with pytest.raises(ConflictError, match="changed from v0"):
        batch._load(batch.Job("id", str(shop.workspace), "v0"))
