"""Files as people save them give the same log as clean ones, or a message that names the cause."""

import bz2
import csv
import gzip
import json
import lzma

import pyarrow as pa
import pytest

from seqrank.core.errors import InputError

T = 1_704_189_600_000  # 2024-01-02 10:00 UTC
HEADER = "user_id,item_id,timestamp,behavior,dwell\n"
CLEAN = HEADER + f"007,a,{T},view,1.5\n7,é,{T + 1},buy,\nNA,a,{T + 2},view,3\n"
ROWS = [("007", "a", T, "view", 1.5), ("7", "é", T + 1, "buy", None), ("NA", "a", T + 2, "view", 3.0)]
NAMES = HEADER.strip().split(",")
LINES = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in ROWS)

SAME = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "semicolons.CSV": CLEAN.replace(",", ";"),
    "bom-and-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed-line-ends.csv": CLEAN.replace("\n", "\r", 2),
    "title.csv": "Export of events, January\n\n" + CLEAN,
    "empty-rows.csv": CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "words.csv": CLEAN.replace(HEADER, "User ID, itemId ,TIMESTAMP,Behaviour,Dwell\n"),
    "case.csv": CLEAN.replace("view,3", "VIEW,3"),
    "spaces.csv": CLEAN.replace(",", ", "),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "it's [1] *.csv": CLEAN,
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.bz2": bz2.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "packed.jsonl.zst": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "lines.jsonl": LINES.replace("\n", "\n\n"),
    "array.json": json.dumps([dict(zip(NAMES, row, strict=True)) for row in ROWS], indent=1),
    "decimal-comma.csv": CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "typed [1].parquet": pa.table(dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_rows(site, name):
    site.load(events=site.write(name, SAME[name]))
    assert site.rows("events", *NAMES) == ROWS


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.removeprefix(HEADER), {"names": NAMES}),
        (CLEAN.replace(",", ";").replace("1.5", "1,500").replace(";3", ";3,000"), {"decimal": ","}),
        (CLEAN.replace("user_id", "who"), {"columns": {"user_id": "who"}}),
        (CLEAN.replace("behavior", "action"), {"columns": {"behavior": "action"}}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_the_error_names_the_setting_that_fixes_it(site, content, settings):
    path = site.write("events.csv", content)
    with pytest.raises(InputError, match=f"data.events.{next(iter(settings))}"):
        site.stage(events=path)
    site.load(events={"path": path, **settings})
    assert site.rows("events", *NAMES) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cut.csv.gz cannot be read"),
        ("text.parquet", CLEAN, "text.parquet cannot be read as parquet"),
        ("book.xlsx", "PK", ".xlsx files are not read"),
        ("array.json", "[1, 2]", "values that are not objects"),
        ("table.json", CLEAN, "not JSON Lines"),
        ("twice.csv", CLEAN.replace("dwell", "user_id"), '2 columns named "user_id"'),
        ("product.csv", CLEAN.replace("item_id", "sku"), 'If it is "sku", set data.events.columns.item_id'),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 else "",
)
def test_unreadable_files_are_input_errors(site, name, content, message):
    with pytest.raises(InputError, match=message):
        site.stage(events=site.write(name, content))


def test_folders_and_globs_take_data_files_only(site):
    first, second, third = CLEAN.splitlines(keepends=True)[1:]
    site.write("in/day=1/part-0.csv", HEADER + first)
    site.write("in/day=2/part-0.csv", HEADER + second)
    site.write("in/late.txt", HEADER + third)
    for name in ("_SUCCESS", ".part-0.csv.crc", "README.md", "upload.csv.part", "_temporary/part-1.csv"):
        site.write(f"in/{name}", "not data")
    manifest = site.stage(events=f"{site.folder}/in/day=*/*.csv")
    assert [each.source for each in manifest.deliveries] == ["day=1/part-0.csv", "day=2/part-0.csv"]
    site.load(events=f"{site.folder}/in")
    assert site.rows("events", *NAMES) == ROWS


def test_a_missing_path_is_named(site):
    with pytest.raises(InputError, match=r"nowhere\.csv: no such file"):
        site.stage(events="nowhere.csv")
    with pytest.raises(InputError, match="No events were given"):
        site.stage()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("int.parquet", pa.table({"user_id": [42], "item_id": [2**53 + 1], "timestamp": [T]})),
        ("float.parquet", pa.table({"user_id": [42.0], "item_id": [str(2**53 + 1)], "timestamp": [T]})),
        ("frame.csv", f"user_id,item_id,timestamp\n42.0,{2**53 + 1},{T}\n"),
        ("lines.jsonl", json.dumps({"user_id": 42.0, "item_id": 2**53 + 1, "timestamp": T})),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 else "",
)
def test_the_number_42_is_the_text_42(site, name, content):
    site.load(events=site.write(name, content))
    assert site.rows("events", "user_id", "item_id") == [("42", "9007199254740993")]


def test_ids_that_look_alike_stay_apart(site):
    ids = ["007", "7", "7.0", "NA", "None", "0", "1e5", "9007199254740992", "9007199254740993"]
    rows = "".join(f"{each},{each},{T + n}\n" for n, each in enumerate(ids))
    site.load(events=site.write("events.csv", "user_id,item_id,timestamp\n" + rows))
    assert site.rows("events", "user_id", "item_id") == [(each, each) for each in ids]


def test_a_float_too_large_for_an_id_is_refused_by_row(site):
    table = pa.table({"user_id": [1.0, 2.0**53], "item_id": ["a", "a"], "timestamp": [T, T]})
    with pytest.raises(InputError, match=r"events\.parquet row 2: user_id .* too large"):
        site.stage(events=site.write("events.parquet", table))


def rejected(site):
    (name,) = site.workspace.rejected.names()
    return list(csv.DictReader(site.workspace.rejected.read(name).decode().splitlines(keepends=True)))


def test_bad_rows_are_set_aside_with_their_true_line(site):
    lines = [
        "A title",
        "user_id,item_id,timestamp,dwell,note",
        f'u,a,{T},1,"two',
        'lines"',
        "",
        "u,b,31/02/2024,1,",  # 6
        f"u,c,{T}",  # 7
        f"u,d,{T},-4,",  # 8
        f"u,e,{T},1,,surplus",  # 9
        f'=1+1,"",{T},x,',  # 10
        f"1.23457E+17,f,{T},1,",  # 11
        f"u,g,{T + 1},2,",
    ]
    events = {"path": site.write("events.csv", "\n".join(lines)), "fields": {}}
    (delivery,) = site.load(events=events, max_rejected=0.8).deliveries
    assert site.rows("events", "item_id") == [("a",), ("g",)]
    assert (delivery.stats.rows, delivery.stats.rejected) == (8, 6)
    causes = ["is not a date", "fewer than 5", "is negative", "more than 5", "item_id is empty", "rounded"]
    found = rejected(site)
    assert [int(row["line"]) for row in found] == list(range(6, 12))
    for row, cause in zip(found, causes, strict=True):
        assert (row["file"], cause in row["reason"]) == ("events.csv", True)
        assert row["content"].removeprefix("'") == lines[int(row["line"]) - 1]
    assert found[4]["content"].startswith("'="), "a spreadsheet must not run it"


def test_json_lines_keep_their_numbers(site):
    good, *_ = LINES.splitlines()
    content = "\n".join([good, "", '{"user_id": "cut', "[1]", good.replace(str(T), '"soon"')])
    site.load(events=site.write("events.jsonl", content), max_rejected=0.8)
    assert [(row["line"], row["reason"][:16]) for row in rejected(site)] == [
        ("3", "the line is not "),
        ("4", "the line is not "),
        ("5", 'timestamp "soon"'),
    ]


def test_nested_json_is_mapped_by_path(site):
    line = json.dumps({"user": {"id": 7}, "item_id": "a", "at/ms": T})
    site.load(events={"path": site.write("e.jsonl", line), "columns": {"timestamp": "at/ms"}})
    assert site.rows("events", "user_id", "timestamp") == [("7", T)]


@pytest.mark.parametrize("closed", [False, True])
def test_rows_lost_to_an_unclosed_quote_are_counted(site, closed):
    rows = [f"u{n},a,{T + n}" for n in range(1000)]
    rows[500] = f'u500,"a,{T}'
    rows[900] = f'u900,a",{T}' if closed else rows[900]
    with pytest.raises(InputError, match=r"line 502: .* (401|500) of 1,000 rows"):
        site.stage(events=site.write("events.csv", "\n".join(["user_id,item_id,timestamp", *rows])))


def test_the_run_stops_only_past_the_stated_share(site):
    def with_bad(count):
        rows = (f"u,i{n},{'never' if n < count else T}\n" for n in range(200))
        return site.write("events.csv", "user_id,item_id,timestamp\n" + "".join(rows))

    with pytest.raises(InputError, match=r'events.csv line 2: timestamp "never" .* 3 of 200 rows .* 1%'):
        site.stage(events=with_bad(3))
    assert site.manifest() is None
    assert site.load(events=with_bad(2)).deliveries[0].rows == 198


def test_users_text_stays_text(site):
    odd = "x'); DROP TABLE raw; --{}"
    content = f'user_id,item_id,timestamp,behavior,"a""b\'c",c1\n{odd},{odd},{T},{odd},{odd},1\n'
    settings = {"behaviors": {odd: odd + "!"}, "missing": [odd + "?"], "where": {"user_id": odd}}
    site.run(events={"path": site.write("events.csv", content), **settings})
    assert site.rows("events", "user_id", "behavior") == [(odd, odd + "!")]
    assert site.rows("items", "a_b_c", "c1") == [(odd, "1")]
