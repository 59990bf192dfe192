"""`label`, `labels` and `certify`: a question's label queue, its labels, and a check on a file of them."""

import csv
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from headstart.cli import options
from headstart.cli.display import note, one_line, print_json_lines, progress, table
from headstart.cli.options import option
from headstart.schemas.errors import NotFound

if TYPE_CHECKING:
    from headstart.client import Client
    from headstart.ingest.files.context import Hints
    from headstart.schemas.questions import Item, QuestionInfo, Status

SKIP = "?"
UNDO = "<"
QUIT = "."
STATUS_EVERY = 10
POLL_SECONDS = 1


@click.command()
@click.argument("name")
@option("--count", type=click.IntRange(1), help="Stop after so many labels.")
@options.server
def label(name: str, count: int | None, server: options.Server) -> None:
    """Label stories of your own feed. The server picks them, learns from them, and says when it is certified."""
    client = server.connect()
    choices = registered(client, name).choices or ()
    keys = ", ".join(f"{number} {choice}" for number, choice in enumerate(choices, 1))
    click.echo(
        f"Type a number or the start of a choice: {keys}. {SKIP} is cannot tell, {UNDO} goes back, {QUIT} stops."
    )
    done: list[Item] = []
    again: Item | None = None
    stage = None
    while count is None or len(done) < count:
        queue = client.queue(name, 1)
        if not queue.items or queue.status.stage != stage or not len(done) % STATUS_EVERY:
            note(f"\n{queue.status.message}")
        stage = queue.status.stage
        if not (item := again or next(iter(queue.items), None)):
            if queue.status.reading or stage == "preparing":
                continue
            return note("There is nothing to label for now.")
        click.echo(f"\n{_printable(item.symbol)}  {item.time:%Y-%m-%d %H:%M}  {_printable(item.text)}")
        typed = _typed(choices)
        again = None
        if typed == QUIT:
            break
        if typed == UNDO:
            again = done.pop() if done else None
            continue
        client.label(name, item.id, None if typed == SKIP else typed)
        done.append(item)
    return print_status(client.question(name).status)


@click.group()
def labels() -> None:
    """Manage a question's labels."""


@labels.command("list")
@click.argument("name")
@options.as_json
@options.server
def list_labels(name: str, as_json: bool, server: options.Server) -> None:
    """List them, and say where the question stands."""
    client = server.connect()
    status = registered(client, name).status
    found = sorted(client.labels(name), key=lambda each: each.labelled)
    if as_json:
        return print_json_lines(found)
    table(("id", "label", "symbol", "text"), [(e.id, e.label, _printable(e.symbol), _printable(e.text)) for e in found])
    return print_status(status)


@labels.command()
@click.argument("name")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path), required=False)
@options.server
def export(name: str, file: Path | None, server: options.Server) -> None:
    """Write them as CSV, which `teach` reads, to a new FILE or to standard output."""
    from headstart.schemas.csv_cells import cell

    client = server.connect()
    registered(client, name)
    rows = [(each.text, each.symbol, each.label, each.time.isoformat(), each.id) for each in client.labels(name)]
    with file.open("x", encoding="utf-8", newline="") if file else click.open_file("-", "w") as output:
        csv.writer(output, lineterminator="\n").writerows(
            [("text", "symbol", "label", "time", "id"), *(map(cell, row) for row in rows)]
        )


@labels.command()
@click.argument("name")
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@options.server
def remove(name: str, ids: tuple[str, ...], server: options.Server) -> None:
    """Remove some."""
    client = server.connect()
    for each in ids:
        client.delete_label(name, each)
    click.echo(f"Removed {len(ids)} label(s).")


@click.command()
@click.argument("name")
@click.argument("file", type=options.DATA_FILE)
@options.names
@options.text_hints
@options.server
def certify(name: str, file: Path, names: str | None, hints: "Hints", server: options.Server) -> None:
    """Check a question's lesson on stories that you drew at random from your feed, and labelled.

    It exits with 1 if no choice is certified afterwards.
    """
    from headstart.ingest.files.labelled_text import read_texts
    from headstart.lessons.rules.label_names import parse_names

    client = server.connect()
    choices = registered(client, name).choices or ()
    rows = read_texts([file], choices, note, hints, parse_names(names, choices))
    note(f"The model is reading {len(rows):,} rows. On a CPU, that can take a minute for each 500.")
    status = client.certify(name, [{"text": e.text, "symbol": e.symbol, "label": choices[e.label]} for e in rows])
    print_status(status)
    if not any(each.certified for each in status.choices.values()):
        sys.exit(1)


def registered(client: "Client", name: str) -> "QuestionInfo":
    """A standing query that only some sessions have is registered for those."""
    try:
        return client.question(name)
    except NotFound:
        holders = [each.id for each in client.sessions() if name in each.standing]
        queries = {each: next(one for one in client.standing(each) if one.name == name) for each in holders}
        if not (first := next((each for each in queries.values() if each.about == "headline"), None)):
            raise
    same = [each for each, one in queries.items() if (one.question, one.choices) == (first.question, first.choices)]
    note(f"Registering {name} for the {len(same)} session(s) that have it. `standing add '*'` does so for all.")
    return client.put_question(name, first.question, choices=first.choices, about="headline", sessions=same)


def wait_until_prepared(client: "Client", added: "QuestionInfo") -> "Status | None":
    """Shows what the server is doing meanwhile."""
    status = added.status
    said = ""
    said_at = 0.0
    while status and status.stage == "preparing":
        if status.download:
            status = _watch_download(client, added.name, status)
            continue
        if status.message != said and time.monotonic() - said_at > 10 * POLL_SECONDS:
            note(said := status.message)
            said_at = time.monotonic()
        time.sleep(POLL_SECONDS)
        status = client.question(added.name).status
    return status


def _watch_download(client: "Client", name: str, status: "Status | None") -> "Status | None":
    """Shows a progress bar, and gives the question's status once the file has come."""
    size = status.download.of if status and status.download else 0
    shown = 0
    with progress("Downloading the news model", size // 10**6, "MB") as advance:
        while status and status.download and status.download.of == size:
            advance(status.download.count // 10**6 - shown)
            shown = status.download.count // 10**6
            time.sleep(POLL_SECONDS)
            status = client.question(name).status
        if status and status.stage != "failed":
            advance(size // 10**6 - shown)
    return status


def print_status(status: "Status | None") -> None:
    if not status:
        return
    rows = [
        (name, f"at {each.risk_bound * 100:g}%" if each.risk_bound else "no", each.checked, each.wrong)
        for name, each in status.choices.items()
    ]
    click.echo()
    table(("choice", "certified", "checked", "wrong"), rows)
    click.echo(f"\n{status.message}")


def _typed(choices: Sequence[str]) -> str:
    """The end of the input stops, as the full stop does."""
    while True:
        try:
            typed = click.prompt("", prompt_suffix="> ").strip()
        except click.Abort:
            return QUIT
        numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
        started = [choice for choice in choices if choice.casefold().startswith(typed.casefold())]
        if typed in (*choices, SKIP, UNDO, QUIT):
            return str(typed)
        if typed in numbered or len(started) == 1:
            return numbered.get(typed) or started[0]
        click.echo(f"Type one of {', '.join(choices)}, or {SKIP}, {UNDO} or {QUIT}")


def _printable(text: str) -> str:
    """A feed's text must not steer the terminal."""
    return "".join(filter(str.isprintable, one_line(text)))
