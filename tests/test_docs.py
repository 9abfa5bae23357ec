"""The manual shows only what exists."""

import re
import shlex
from functools import cache
from importlib import import_module
from pathlib import Path

import click
import pytest

from appliance.cli import main
from appliance.stations import KINDS

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
CARDS = sorted((PROJECT / "models").rglob("CARD.md"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        file, _, anchor = target.partition("#")
        yield (page.parent / file).resolve() if file else page, anchor


def subcommands(command):
    names = command.list_commands(None) if isinstance(command, click.Group) else ()
    return {name: command.get_command(None, name) for name in names}


def options(command):
    return {"--help", *(name for param in command.params for name in (*param.opts, *param.secondary_opts))}


@cache
def every_option(command):
    return options(command).union(*map(every_option, subcommands(command).values()))


def calls(page):
    """The words after each `linesift` that a shell would run."""
    blocks = [text for kind, text in FENCED.findall(page.read_text("utf-8")) if kind in ("", "sh", "console")]
    text = "\n".join([*blocks, *re.findall(r"^    .*", prose(page), re.M), *spans(page)]).replace("\\\n", " ")
    for line in re.findall(r"(?:^[ #$]*|sudo |/bin/|[|&;] |-- +)linesift (.*?)(?= [|&>;]| -- | #|$)", text, re.M):
        yield shlex.split(line.rstrip("'"))


@pytest.mark.parametrize(
    "page", [*PAGES, PROJECT / "CHANGELOG.md", *CARDS], ids=lambda page: str(page.relative_to(PROJECT))
)
def test_links_lead_somewhere(page):
    broken = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


@each_page
def test_no_two_headings_share_an_anchor(page):
    assert len(anchors(page)) == len(re.findall(r"^#+ ", prose(page), re.M))


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def test_pages_named_in_the_source_exist():
    folders = ("appliance", "firmware_io", "systemd", "tests")
    files = [file for folder in folders for file in (PROJECT / folder).rglob("*")]
    sources = [file for file in files if file.suffix in (".py", ".st", ".service", ".yaml")]
    named = {name for file in sources for name in re.findall(rb"docs/[\w/-]+\.md", file.read_bytes())}
    assert named and not [name for name in named if not (PROJECT / name.decode()).exists()]


def test_every_page_and_picture_is_linked_to():
    linked = {file for page in PAGES for file, _ in links(page) if file != page}
    assert not [file.name for file in (*PAGES[1:], *(PROJECT / "docs/pictures").iterdir()) if file not in linked]


@each_page
def test_commands_and_their_options_exist(page):
    for words in calls(page):
        command, rest = main, list(words)
        while rest and rest[0] in subcommands(command):
            command = subcommands(command)[rest.pop(0)]
        unnamed = isinstance(command, click.Group) and rest and re.fullmatch("[a-z][a-z-]*", rest[0])
        assert not unnamed and set(OPTION.findall(" ".join(rest))) <= options(command), words


@each_page
def test_options_named_alone_exist(page):
    named = {option for span in spans(page) if span.startswith("--") for option in OPTION.findall(span)}
    scripts = " ".join(script.read_text("utf-8") for script in (PROJECT / "tests/benchmarks").glob("*.py"))
    assert not named - every_option(main) - set(OPTION.findall(scripts) if page.stem == "benchmarks" else ())


@each_page
def test_source_files_exist(page):
    named = [span for span in spans(page) if re.fullmatch(r"[\w/]+/\w+\.py|tests/[\w/]+", span)]
    assert not [name for name in named if not any((root / name).exists() for root in (PROJECT, PROJECT / "appliance"))]


@pytest.mark.parametrize("kind", KINDS)
def test_every_key_of_a_station_file_is_shown(kind):
    module = import_module(f"appliance.stations.{kind}.settings")
    schema = module.StationFile.model_json_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    shown = " ".join([module.TEMPLATE, *(page.read_text("utf-8") for page in PAGES)])
    assert not keys - set(re.findall(r"\w+", shown))
