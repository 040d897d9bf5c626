"""The report, drawn from a real run on a log whose every text is markup."""

import re
import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest
from typer.testing import CliRunner

from seqrank.cli.main import app
from seqrank.components.report import report
from seqrank.components.validate import validate
from seqrank.core.workspace import Workspace
from seqrank.features.data import arrays
from seqrank.features.offline.dataset import Dataset
from seqrank.release import promotion, report_store
from seqrank.release.evaluation import ScoredRows
from seqrank.release.registry import Registry
from seqrank.release.report.figures import reliability, slices
from seqrank.release.report.reliance import reliance
from seqrank.scoring.bundle import Bundle
from tests.workspaces import clubs_log, judged, log_config

HOSTILE = "</svg><script>'\"$\\frac{{7*7}}$<!-- end of case study -->商品"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.text = html, set(), [], ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += f" {data}"


class Run:
    def __init__(self, folder):
        log = clubs_log()
        items = pd.DataFrame(
            {"item_id": range(40), "category": [f"{n % 4}<img src=x>$x^$" for n in range(40)]}
        )
        for table in (*log.values(), items):
            table["item_id"] = table["item_id"].astype(str) + HOSTILE
        log["events"]["behavior"] = "<iframe>"
        self.folder, self.config = folder, log_config(folder, "train.models=[din]", items=items, **log)
        self.verdict = judged(self.config, folder)
        self.verdict.figures["popularity"].gauc = 0.6  # it is chance here, which has no RelaImpr
        self.verdict.save(folder / "verdict")
        validate(self.config, folder / "manifest", folder / "checks")
        self.workspace = Workspace(self.config.workdir)

    def draw(self):
        given = {name: self.folder / name for name in ("checks", "dataset", "evaluation", "verdict")}
        return Page(report(self.config, models=[self.folder / "models/din"], **given))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("report"))


@pytest.fixture(scope="module")
def page(run):
    """Of a winner that was withheld, after another run's rejection was overridden."""
    registry = Registry(run.workspace)
    promotion.record(registry, run.verdict.model_copy(update={"run": "earlier", "promote": False}), 0)
    registry.override("v1", HOSTILE)
    promotion.record(registry, run.verdict, 0)
    promotion.settle(registry, "v2", "a replica <b>refused</b> it")
    return run.draw()


def test_the_verdict_comes_first_and_the_figures_are_the_gates(run, page):
    din = run.verdict.figures["din"]
    assert re.search(r"<body>\s*<header>\s*<h1>v2 was withheld</h1>", page.html)
    assert f"{run.verdict.reason} It was withheld because a replica <b>refused</b> it." in page.text
    assert f"{din.gauc:.4f} {din.interval[0]:.4f} to {din.interval[1]:.4f}" in page.text
    assert f"{((din.gauc - 0.5) / 0.1 - 1) * 100:+.1f}%" in page.text
    assert "has rows" in page.text
    assert page.html.count("<svg") == 7


def test_users_text_stays_text_and_nothing_is_loaded(page):
    assert not page.tags & {"script", "img", "image", "iframe", "link", "object"}
    for text in (f"In place of no champion. {HOSTILE}", "<iframe>", "3<img src=x>$x^$", HOSTILE[:40]):
        assert text in page.text
    assert page.text.count(HOSTILE[:40]) > 10
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))
    assert set(re.findall(r"url\((.)", page.html)) == {"#"}


def test_the_page_shows_what_the_challenger_relies_on(run, page):
    found = reliance(Dataset.load(run.folder / "dataset"), Bundle(run.folder / "models/din/bundle"))
    effects = {each.name: each.effect for each in found}
    # Users keep to a club of items, and no item is more popular than another.
    assert max(effects, key=effects.get) in ("item_similarity", "shared_neighbours", "same_attribute")
    assert effects["category"] > 0 and "usual_amounts" not in effects  # there is no numeric field
    assert f"item_similarity {effects['item_similarity']:.3f}" in page.text


def test_slices_and_bins_cover_every_row(run):
    rows = arrays.load(ScoredRows, run.folder / "evaluation")
    by_history = slices(rows, ["din"])[2:]
    assert sum(each.users for each in by_history) >= run.verdict.users * 0.9
    [most] = (each for each in by_history if each.title == "History of 5 to 19 events")
    assert most.gaucs["din"] == pytest.approx(run.verdict.figures["din"].gauc, abs=0.01)
    curve = reliability(rows, "din")
    assert curve.observed.mean() == pytest.approx(rows.label.mean(), abs=0.005)
    assert list(curve.predicted) == sorted(curve.predicted)


def test_the_command_finds_a_report_or_says_why_not(run, page, tmp_path):
    def seqrank(*arguments):
        return CliRunner().invoke(app, ["report", "--workdir", run.config.workdir, *arguments])

    assert seqrank().stdout == f"{run.workspace}/reports/v2.html\n"
    seqrank("v2", "--out", str(tmp_path / "copy.html"))
    assert (tmp_path / "copy.html").read_text() == page.html
    assert "v1 has no report" in str(seqrank("v1").exception)


def test_forgetting_its_user_cuts_the_case_study_and_no_more(run, page, tmp_path):
    shutil.copytree(run.workspace.reports.local(), tmp_path / "reports")
    workspace = Workspace(tmp_path)
    assert report_store.forget(workspace, ["a stranger"]) == 0
    assert workspace.reports.read("v2.html").decode() == page.html

    [user] = (user for user in map(str, range(400)) if report_store.forget(workspace, [user]))
    left = Page(workspace.reports.read("v2.html").decode())
    assert (left.text.count(HOSTILE[:40]), left.html.count("<svg")) == (1, 5)
    assert workspace.reports.names() == ["v2.html"]
    events = pd.read_csv(run.folder / "events.csv", dtype=str)
    shown = set(re.findall(r"<td><bdi>(\d+)&lt;/svg", page.html))
    assert shown and shown <= {each.removesuffix(HOSTILE) for each in events.item_id[events.user_id == user]}


def test_reports_go_with_their_versions(tmp_path):
    workspace = Workspace(tmp_path)
    for version in ("v1", "v11"):
        report_store.keep(workspace, version, "", "a user")
    report_store.discard(workspace, {"v1"})
    assert {name.partition(".")[0] for name in workspace.reports.names()} == {"v11"}
