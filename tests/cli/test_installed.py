"""Installs the wheel, and runs the examples of the README and the docs with it."""

import ast
import json
import re
import sys
import tomllib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, packages_distributions, requires
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from seqrank.core.config.data import ShopConfig
from seqrank.ingest.simulation import shop
from tests.cli.manual import ROOT, example
from tests.cli.wheel import SOURCES
from tests.cluster.servers import free_ports, program


@pytest.fixture(scope="module")
def project(wheel, tmp_path_factory):
    """The folder that the README's commands make, and what they printed."""
    program("curl")
    folder, [port] = tmp_path_factory.mktemp("user") / "checkout", free_ports(1)
    paths = shop.simulate(ShopConfig(users=250, items=100, days=5, impressions=False), folder)
    events = pd.read_parquet(paths["events"])
    events["user_id"] = events["user_id"].str.removeprefix("u")
    events["item_id"] = events["item_id"].replace({"i1": "a", "i2": "b"})
    events.to_csv(folder / "events.csv", index=False)
    (folder / ".venv").symlink_to(wheel.home)
    script = example("README.md", "seqrank init").replace("serve &", "serve --port 3000 &")
    script = script.replace("3000", str(port)).replace("curl localhost", "curl --noproxy '*' -s 127.0.0.1")
    printed = wheel.shell(f"{script}\nkill %1; wait", folder)
    (folder.parent / "shop/events.csv").symlink_to(folder / "events.csv")
    return folder.parent / "shop", printed


def served(printed):
    return json.loads(re.search(r'\{"request_id".*\}', printed)[0])


def test_the_wheel_holds_every_source_file_under_one_name(wheel):
    def names(folder, under):
        found = (each for each in folder.rglob("*") if each.is_file() and each.name != "Dockerfile")
        return {f"{under}{each.relative_to(folder)}" for each in found if "__pycache__" not in each.parts}

    expected = names(ROOT / "src/seqrank", "").union(
        *(names(ROOT / each, f"{each}/") for each in SOURCES[1:])
    )
    assert names(wheel.packages / "seqrank", "") == expected
    assert {each.name.partition("-")[0] for each in wheel.packages.iterdir()} == {"seqrank", "borrowed.pth"}


def test_whatever_the_package_imports_is_a_dependency_or_comes_with_one(wheel):
    def with_theirs(listed, found):
        for each in map(Requirement, listed):
            if (name := canonicalize_name(each.name)) not in found and not each.marker:
                found.add(name)
                with suppress(PackageNotFoundError):
                    theirs = map(Requirement, requires(name) or ())
                    asked = [{"extra": extra} for extra in ("", *each.extras)]
                    wanted = (one for one in theirs if not one.marker or any(map(one.marker.evaluate, asked)))
                    with_theirs((str(one).partition(";")[0] for one in wanted), found)
        return found

    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each for name in ("train", "kubeflow", "spark") for each in declared["optional-dependencies"][name]
    ]
    base, full = (with_theirs(declared["dependencies"] + more, set()) for more in ([], extras))
    sources = packages_distributions()
    for file in (wheel.packages / "seqrank").rglob("*.py"):
        part = file.relative_to(wheel.packages / "seqrank").as_posix()
        serves = part.startswith(("scoring/", "serving/")) and "kubernetes" not in part
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                top = (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
                if top not in {*sys.stdlib_module_names, "seqrank"}:
                    assert set(map(canonicalize_name, sources[top])) & (base if serves else full), (part, top)


def test_the_demo_ends_with_figures_a_verdict_a_ranking_and_a_report(wheel, tmp_path):
    (tmp_path / "here").mkdir()
    small = "--set 'data.simulate={users: 400, items: 120, days: 8}'"
    printed = wheel.shell(f"TMPDIR={tmp_path} seqrank demo {small} 2>../progress", tmp_path / "here")
    lines = printed.splitlines()
    figures = {line.split()[0]: float(line.split()[1]) for line in lines[3:6]}
    assert list(figures) == ["din", "dmr", "rib"] and all(0.6 < gauc < 1 for gauc in figures.values())
    assert "simulated data" in printed and "Verdict: v1 promoted." in printed
    ranked, related = (dict(map(str.split, rows)) for rows in (lines[-16:-11], lines[-8:-3]))
    for scores in (list(map(float, each.values())) for each in (ranked, related)):
        assert scores == sorted(scores, reverse=True)
    assert f"product page of {next(iter(ranked))}," in printed and next(iter(ranked)) not in related
    assert "<h1>v1 was promoted</h1>" in Path(lines[-2].removeprefix("Report: ")).read_text()
    assert not list((tmp_path / "here").iterdir())
    # Nothing from a library, and nothing that only a terminal could show.
    progress = (tmp_path / "progress").read_text()
    assert not re.search(r"warning|\x1b|\r", progress + printed, re.I), progress


def test_the_readme_ends_with_a_ranking(project):
    folder, printed = project
    assert f"\n{folder}/workspace/reports/v1.html\n" in printed
    answer = served(printed)
    assert (answer["model_version"], {item["item_id"] for item in answer["items"]}) == ("v1", {"a", "b"})


def test_python_finds_the_same_run_and_gives_the_services_scores(wheel, project):
    folder, printed = project
    (folder / "example.py").write_text(example("docs/python.md", "seqrank.run", "python"))
    outcome, *ranked = wheel.shell("python example.py 2>notes", folder).splitlines()
    assert outcome.startswith("v1 promoted")
    assert [(line.split()[0], float(line.split()[1])) for line in ranked] == [
        (item["item_id"], pytest.approx(item["score"], abs=1e-5)) for item in served(printed)["items"]
    ]


def test_scoring_and_reports(wheel, project):
    folder = project[0]
    asked = pd.read_csv(folder / "events.csv").tail(3)
    asked.assign(timestamp=asked["timestamp"].max()).to_csv(folder / "later.csv", index=False)
    asked.assign(request_id="r").to_csv(folder / "requests.csv", index=False)
    wheel.shell(example("docs/running.md", "seqrank score") + example("docs/report.md", "--out"), folder)
    assert list(pd.read_csv(folder / "scores.csv")["item_id"]) == list(asked["item_id"])
    assert "sampled negatives" in (folder / "v1.html").read_text()


def test_feast_bentoml_and_kfp_take_the_project(wheel, project):
    listing = example("docs/feature-store.md", "feature-views list").splitlines()[0]
    printed = wheel.shell(f"{listing}\nbentoml build --output tag\nseqrank kfp compile", project[0])
    assert "history_" in printed and "__tag__:" in printed
    assert "comp-train-rib" in (project[0] / "pipeline.yaml").read_text()
