"""The reference pages name every command, server option, route, error and metric, and their links lead somewhere."""

import re
from pathlib import Path

import click

from headstart.cli.main import main
from headstart.infra.process import metrics
from headstart.schemas import errors

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
INLINE_COMMAND = re.compile(r"`headstart ([a-z][^`]*)`")


def missing(names, *pages):
    text = "".join((ROOT / "docs" / page).read_text() for page in pages)
    return sorted(name for name in set(names) if name not in text)


def test_commands_and_server_options():
    assert missing((f"`{name}" for name in main.commands), "reference/commands.md") == []
    options = (option.opts[0] for option in main.commands["serve"].params)
    assert missing(options, "reference/settings.md", "reference/kafka.md") == []


def test_the_commands_in_the_prose_have_those_options():
    said = [each for page in PAGES if page.name != "CHANGELOG.md" for each in INLINE_COMMAND.findall(page.read_text())]
    assert len(said) > 20
    for words in map(str.split, said):
        command = main
        for word in words:
            if isinstance(command, click.Group) and word.islower() and word[0] != "-":
                command = command.commands[word]
            elif word.startswith("--") and word != "--help":
                assert any(word in each.opts + each.secondary_opts for each in command.params), words


async def test_routes_and_errors(api):
    assert missing((await api.ok("GET", "/openapi.json"))["paths"], "reference/api.md") == []
    kinds = set(errors.HeadstartError.__subclasses__()) - {errors.UnusableModel}
    assert missing((f"`{kind.code}`" for kind in kinds), "reference/api.md") == []


def test_metrics():
    assert missing(re.findall(r'"headstart_(\w+)"', Path(metrics.__file__).read_text()), "guides/monitoring.md") == []


def test_links():
    for page in PAGES:
        for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((.*?)\)", page.read_text())):
            file = page.parent / target if target else page
            assert file.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, (page.name, anchor)


def test_the_files_that_the_docs_name_exist():
    text = "".join(page.read_text() for page in PAGES)
    folders = "examples|bench|engine|headstart|infra|ingest|query_gateway|schemas|sessions|tests"
    named = re.findall(rf"(?<![\w/.])((?:{folders})/[\w/]*(?:\.(?:py|lua|toml|yaml)|/))(?![\w{{])", text)
    assert len(named) > 40
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []
