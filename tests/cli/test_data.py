"""`init`, `check` and `simulate`."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest
import typer
import yaml
from typer.testing import CliRunner

from seqrank.cli import data
from seqrank.core.config import Config, load_config
from seqrank.core.errors import InputError

EXPORT = "Export of 13 January\n\nVisitor;SKU;Event Time;Event Type;Dwell ms;Category;Session\n" + "".join(
    f"v{n % 7};p{n % 5};{1_705_140_000 + n};{'buy' if n % 4 == 0 else 'view'};1500;{400 + n % 5};s{n}\n"
    for n in range(40)
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SEQRANK_WORKDIR", raising=False)


def seqrank(*arguments):
    app = typer.Typer()
    for command in (data.init, data.check, data.simulate):
        app.command()(command)
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_init_proposes_settings_that_check_then_reads_by(monkeypatch):
    Path("export.csv").write_text(EXPORT)
    seqrank("init", "shop", "--events", "export.csv")
    monkeypatch.chdir("shop")
    events = load_config(Path("params.yaml")).data.events
    assert events.columns.model_dump(exclude_none=True) == {
        "user_id": "Visitor",
        "item_id": "SKU",
        "timestamp": "Event Time",
        "behavior": "Event Type",
        "dwell": "Dwell ms",
    }
    assert (events.time_unit, events.fields["category"].kind, events.ignore) == (
        "s",
        "categorical",
        ("Session",),
    )

    before = set(Path().rglob("*"))
    output = seqrank("check")
    for fact in (
        "40, of 7 users and 5 items",
        "2024-01-13 10:00:00 UTC",
        "view 30, buy 10",
        "median 1.5 s",
        "0 failed",
    ):
        assert fact in output
    assert set(Path().rglob("*")) == before


def test_init_says_what_it_cannot_settle():
    Path("export.csv").write_text("user,product,date\n1,2,01/02/2024\n")
    assert "could have its day or its month first" in seqrank("init", ".", "--events", "export.csv")
    assert "# TO SETTLE" in Path("params.yaml").read_text()
    with pytest.raises(InputError, match="time_format"):
        seqrank("check")
    assert "2024-02-01" in seqrank("check", "--set", "data.events.time_format='%d/%m/%Y'")


def test_init_overwrites_nothing():
    Path(".gitignore").write_text("mine")
    seqrank("init", ".")
    assert Path(".gitignore").read_text().split() == ["mine", "/workspace/", "/artifacts/"]
    with pytest.raises(InputError, match=r"params\.yaml already exists"):
        seqrank("init", ".")


def test_the_defaults_shown_in_params_are_the_defaults():
    seqrank("init", ".")
    _, settings = Path("params.yaml").read_text().split("\nchecks:")
    Path("all.yaml").write_text("checks:" + settings.replace(" # ", " "))
    assert yaml.safe_load(Path("all.yaml").read_text())["gate"]
    assert load_config(Path("all.yaml")) == Config()


def test_check_fails_like_a_run_and_keeps_the_rejected_rows():
    Path("events.csv").write_text("user_id,item_id,timestamp\nu,a,1705140000\nu,b,soon\n")
    with pytest.raises(InputError, match='line 3: timestamp "soon"'):
        seqrank("check", "--events", "events.csv")
    assert [path.parent.name for path in Path("workspace").rglob("*.*")] == ["rejected"]
    Path("events.csv").write_text("user_id,item_id,timestamp\n")
    with pytest.raises(InputError, match='"has rows"'):
        seqrank("check", "--events", "events.csv")


def test_a_misspelt_key_gets_a_suggestion():
    with pytest.raises(InputError, match='Did you mean "time_unit"'):
        seqrank("check", "--set", "data.events.timeunit=s")


def test_simulate_writes_files_that_need_no_config():
    output = seqrank("simulate", "shop", "--users", "50", "--days", "2")
    assert "simulated" in output
    summary = seqrank("check", *output.split("seqrank run")[1].split())
    assert f"{pq.read_metadata('shop/events.parquet').num_rows}, of" in summary
    with pytest.raises(InputError, match="already exists"):
        seqrank("simulate", "shop")
