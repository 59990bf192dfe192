"""`notes`: adds, lists and removes the notes that queries can recall."""

from pathlib import Path

import click

from headstart.cli import options
from headstart.cli.display import note, one_line, print_json_lines, progress, table
from headstart.cli.options import option

SHOWN_CHARACTERS = 100
NOTES_A_STEP = 500


@click.group()
def notes() -> None:
    """Manage notes, which a query or a chat can recall."""


@notes.command()
@click.argument("text", required=False)
@option("--file", "files", type=options.DATA_FILE, multiple=True, help="CSV or JSON Lines with the column text.")
@option("--id", "note_id", show_default="made from the content", help="A note with this id is replaced.")
@options.listing("--symbols", "Only these symbols' sessions recall it. All by default.")
@option("--time", help="When it was written. The model is shown its date.")
@options.server
def add(
    text: str | None,
    files: tuple[Path, ...],
    note_id: str | None,
    symbols: list[str] | None,
    time: str | None,
    server: options.Server,
) -> None:
    """Add one note, or all those of a file, which may also have the columns id, symbols and time."""
    if (text is None) == (not files):
        raise click.UsageError("give a note's text, or --file")
    if files and (note_id or symbols or time):
        raise click.UsageError("--id, --symbols and --time go with one note's text: give the file those columns")
    if text is not None:
        if text.lower().endswith((".csv", ".tsv", ".txt", ".jsonl")) and " " not in text:
            raise click.UsageError(f"to add the notes of a file, give --file {text}")
        (made,) = server.connect().add_notes([{"id": note_id, "text": text, "symbols": symbols or (), "time": time}])
        click.echo(f"Added {made}.")
        return
    from headstart.ingest.files.notes import read_notes

    read, client = read_notes(files, note), server.connect()
    with progress("Adding", len(read), "notes") as advance:
        for start in range(0, len(read), NOTES_A_STEP):
            advance(len(client.add_notes(read[start : start + NOTES_A_STEP])))
    named = sum(bool(each.symbols) for each in read)
    dated = sum(bool(each.time) for each in read)
    click.echo(f"Added {len(read)} note(s): {named} with symbols, and {dated} with a time.")


@notes.command("list")
@option("--symbol", help="Only those that name it.")
@options.as_json
@options.server
def list_notes(symbol: str | None, as_json: bool, server: options.Server) -> None:
    """Show the notes, by time. --json has their whole text."""
    found = server.connect().notes(symbol)
    if as_json:
        print_json_lines(found)
        return
    rows = [
        (each.id, each.time and each.time.isoformat(), ",".join(each.symbols) or None, _shown(each.text))
        for each in found
    ]
    table(("id", "time", "symbols", "text"), rows)


@notes.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
@options.server
def remove(ids: tuple[str, ...], server: options.Server) -> None:
    """Remove notes."""
    client = server.connect()
    for note_id in ids:
        client.delete_note(note_id)
        click.echo(f"Removed {note_id}.")


def _shown(text: str) -> str:
    line = "".join(filter(str.isprintable, one_line(text)))
    return line if len(line) <= SHOWN_CHARACTERS else f"{line[: SHOWN_CHARACTERS - 1]}…"
