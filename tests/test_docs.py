"""The manual stays true to the commands, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import click
import pytest
import typer

from rtfed.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
every_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


def code_lines(page):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return [line for language, block in blocks if not language for line in block.replace("\\\n", "").splitlines()]


def parse(command, words):
    """Raises for an unknown command or option, a missing argument or a value of the wrong kind."""
    context = None
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        context = click.Context(command, context)
        command, words = command.commands[words[0]], words[1:]
    command.make_context("rtfed", words, context)


@every_page
def test_every_command_in_the_manual_is_one_that_rtfed_takes(page):
    app = typer.main.get_command(build_app())
    for line in code_lines(page):
        if found := re.match(r"(?:\.venv/bin/)?rtfed (.*?)(?: >.*)?$", line):
            parse(app, shlex.split(found[1], comments=True))


def test_a_command_that_rtfed_does_not_take_would_be_noticed():
    with pytest.raises(click.NoSuchOption):
        parse(typer.main.get_command(build_app()), ["study", "run", "kbp", "--out", "x", "--fast"])


@every_page
def test_every_file_and_link_in_the_manual_exists(page):
    text = page.read_text(encoding="utf-8")
    for file in re.findall(r"\b(?:simulations|tests|deploy)/[\w./-]+\.(?:py|toml|yaml|service)\b(?!\.d)", text):
        assert (ROOT / file).exists(), file
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
