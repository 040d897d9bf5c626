"""Checks the commands, configs and links in the docs. test_installed.py runs the main examples."""

import re
import shlex
from itertools import takewhile

import pytest
import typer
import yaml

from seqrank.cli.main import app
from seqrank.core.config import Config, parse_config
from tests.cli.manual import PAGES, ROOT, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_every_command_has_the_options_shown(page):
    text = page.read_text().replace("\\\n", " ")
    lines = re.findall(r"(?:^|`|&& |\$\(|-m )seqrank ([a-z][^`\n|&#)]*)", "\n".join(blocks(page, "sh")), re.M)
    for line in [*lines, *re.findall(r"`seqrank ([a-z][^`]*)`", text)]:
        command, words = typer.main.get_command(app), shlex.split(re.sub(r"[\[\]\\]", "", line))
        for word in takewhile(lambda _: hasattr(command, "commands"), words):  # noqa: B023
            command = command.commands[word]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line


@each_page
def test_every_config_shown_is_valid(page):
    for block in blocks(page, "yaml"):
        if set(yaml.safe_load(block)) & set(Config.model_fields):
            assert parse_config(block)


@each_page
def test_every_link_leads_to_a_page_and_its_heading(page):
    for path, anchor in re.findall(r'(?:\]\(|src=")(?!http)([\w./-]*)(?:#([\w-]+))?[)"]', page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.*\]\((docs/.*?)\)", (ROOT / "README.md").read_text(), re.M))
    assert listed == {f"docs/{page.name}" for page in PAGES[1:]}
