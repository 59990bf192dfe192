"""Commands that ask sessions, and show their answers."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import click

from headstart.cli import options
from headstart.cli.display import note, one_line, print_json_lines, table
from headstart.cli.labels import wait_until_prepared
from headstart.cli.options import option
from headstart.schemas.events import figure

if TYPE_CHECKING:
    from headstart.schemas.answers import Answer
    from headstart.schemas.events import Event
    from headstart.schemas.queries import About
    from headstart.schemas.sessions import SessionInfo

UNDECIDED_SHOWN = 10
EVERY_SESSION = "*"
FOR_EVERY_SESSION = "starter", "examples", "risk", "certify"

expression = option("--expression", help="Compute this in place of a question, such as 'close > sma(close, 20)'.")
ranking = options.together(
    option("--sort", metavar="EXPRESSION", help="Put the highest first. Negate it for the lowest."),
    option("--show", metavar="EXPRESSION", multiple=True, help="Give this value for each match. Repeatable."),
    option("--limit", type=int, help="Keep only so many matches."),
)


@click.command()
@options.as_json
@options.server
def sessions(as_json: bool, server: options.Server) -> None:
    """List the sessions."""
    found = server.connect().sessions()
    if as_json:
        print_json_lines(found)
        return
    rows = []
    for session in found:
        gate = "shut" if session.shut else {True: "calibrated", False: "raw", None: None}[session.calibrated]
        hit_rate = f"{session.usage.hit_rate:.0%}" if session.usage and session.usage.hit_rate is not None else None
        as_of = session.as_of and session.as_of.isoformat()
        rows.append((session.id, session.records, as_of, session.version, session.ready_version, gate, hit_rate))
    table(("session", "records", "as of", "version", "ready", "gate", "hit rate"), rows)
    for session in found:
        if session.error:
            note(f"{session.id}: {session.error.message}")
        for warning in _warnings(session):
            note(f"{session.id}: {warning}")


@click.command()
@click.argument("session")
@click.argument("question", required=False)
@expression
@options.choices
@options.max_tokens
@options.about
@option("--mode", type=click.Choice(["auto", "exact", "ready", "cold"]), default="auto", help="Which paths may answer.")
@option("--min-version", type=int, help="Wait until the session has this version.")
@option("--min-as-of", metavar="TIME", help="Wait until the session has a bar this new.")
@option("--max-lag", type=int, help="Accept an answer that is this many versions behind.")
@option("--max-data-age-ms", type=int, help="Refuse if the newest price is older than this.")
@option("--timeout-ms", type=int, help="Bound every wait.")
@option("--recall", type=int, help="Put so many of the most relevant notes before the question.")
@option("--explain", is_flag=True, help="Show the prompt and the top logits too. It implies --json.")
@options.as_json
@options.server
def ask(session: str, as_json: bool, server: options.Server, **fields: Any) -> None:
    """Ask a session a question. With no question and no --expression, ask for the trend."""
    from headstart.schemas.base import validated
    from headstart.schemas.queries import Query

    query = validated(Query, {name: value for name, value in fields.items() if value is not None})
    client = server.connect()
    if as_json or query.explain:
        click.echo(client.ask(session, query).model_dump_json())
        return
    answer = client.ask(session, query, on_text=lambda text: click.echo(text, nl=False))
    click.echo()
    note(f"({_provenance(answer)})")
    if answer.notes is not None:
        note(f"Notes: {', '.join(answer.notes) or 'none'}")
    if answer.reason:
        note(answer.reason)
    for warning in _warnings(answer):
        note(f"Warning: {warning}")


@click.command()
@click.argument("where", metavar="[EXPRESSION]", default="true")
@click.argument("session_ids", metavar="[SESSION...]", nargs=-1)
@ranking
@option("--subscription", metavar="NAME", help="Only the sessions that this subscription feeds.")
@options.as_json
@options.server
def screen(where: str, session_ids: tuple[str, ...], as_json: bool, server: options.Server, **wanted: Any) -> None:
    """List the sessions for which an expression is true, among these or among all."""
    found = server.connect().screen(where, *session_ids, **wanted)
    if as_json:
        click.echo(found.model_dump_json())
        return
    if found.matches:
        rows = [
            (
                each.session,
                *map(figure, each.values.values()),
                each.version,
                each.as_of and each.as_of.isoformat(),
                each.basis,
            )
            for each in found.matches
        ]
        table(("session", *found.matches[0].values, "version", "as of", "basis"), rows)
    note(f"{found.matched} of {found.screened} session(s) match, and {len(found.undecided)} are undecided.")
    for each in found.matches:
        short = [f"It has only {each.span.bars} bar(s), and more would change a value."] if each.span else []
        if doubts := [*each.warnings, *short, *([each.reason] if None in each.values.values() and each.reason else [])]:
            note(f"{each.session}: {' '.join(doubts)}")
    for each in found.undecided[:UNDECIDED_SHOWN]:
        note(f"{each.session}: {each.reason}")
    if len(found.undecided) > UNDECIDED_SHOWN:
        note("--json lists the rest.")


@click.group()
def standing() -> None:
    """Manage questions that are answered after every commit."""


@standing.command()
@click.argument("session")
@click.argument("name")
@click.argument("question", required=False)
@expression
@options.choices
@options.max_tokens
@options.about
@option(
    "--starter", type=click.Choice(["sentiment", "event", "none"]), help="Begin with this ready question's examples."
)
@option("--example", "examples", metavar="CHOICE=TEXT", multiple=True, help="A headline to begin with. Repeatable.")
@option("--risk", type=options.RISK, show_default="0.1", help="At most this share of certified answers is wrong.")
@options.listing("--certify", "The choices to certify first.")
@options.server
def add(session: str, name: str, server: options.Server, **fields: Any) -> None:
    """Register a standing query, or replace the one of that name. The SESSION '*' is every one, also later ones."""
    if session == EVERY_SESSION:
        return _register(server, name, **fields)
    options.refuse_without(f"the session '{EVERY_SESSION}'", *FOR_EVERY_SESSION)
    fields = {field: value for field, value in fields.items() if field not in FOR_EVERY_SESSION}
    added = server.connect().put_standing(session, name, **fields)
    click.echo(f"{session} answers {added.name} from version {added.version} on.")
    if added.reason:
        note(f"Its answers will be unverified. {added.reason}")
    return None


def _register(server: options.Server, name: str, examples: tuple[str, ...], about: str, **fields: Any) -> None:
    typed: dict[str, list[str]] = {}
    for choice, _, text in (each.partition("=") for each in examples):
        typed.setdefault(choice, []).append(text)
    client = server.connect()
    about = "headline" if typed or fields["starter"] else about
    added = client.put_question(name, about=cast("About", about), examples=typed, **fields)
    status = wait_until_prepared(client, added)
    click.echo(f"Every session answers {name}" + (f": {added.question}" if added.question else "."))
    if status and status.stage == "failed":
        raise click.ClickException(status.message)
    if status:
        note(status.message)


@standing.command("list")
@click.argument("session")
@options.as_json
@options.server
def list_standing(session: str, as_json: bool, server: options.Server) -> None:
    """Show a session's standing queries and their current answers, or with '*' the registered questions."""
    if session == EVERY_SESSION:
        _list_registered(server, as_json)
        return
    found = server.connect().standing(session)
    if as_json:
        print_json_lines(found)
        return
    rows = [
        (
            query.name,
            one_line(query.expression or query.question or ""),
            ",".join(query.choices or "-"),
            query.answer and one_line(query.answer.answer),
            query.answer and query.answer.basis,
        )
        for query in found
    ]
    table(("name", "question", "choices", "answer", "basis"), rows)


def _list_registered(server: options.Server, as_json: bool) -> None:
    found = server.connect().questions()
    if as_json:
        print_json_lines(found)
        return
    rows = [(e.name, one_line(e.expression or e.question or ""), e.status and e.status.message) for e in found]
    table(("name", "question", "status"), rows)


@standing.command()
@click.argument("session")
@click.argument("name")
@options.server
def remove(session: str, name: str, server: options.Server) -> None:
    """Remove a standing query."""
    if session == EVERY_SESSION:
        server.connect().delete_question(name)
        click.echo(f"Removed {name}. Its labels are kept.")
        return
    server.connect().delete_standing(session, name)
    click.echo(f"{session} no longer answers {name}.")


@click.command()
@click.argument("session")
@click.argument("name")
@click.argument("label")
@option("--at-version", "version", type=int, show_default="the current one", help="The version that was answered.")
@option("--random", is_flag=True, help="You picked this window at random, so it counts in the audit.")
@options.server
def feedback(session: str, name: str, label: str, version: int | None, random: bool, server: options.Server) -> None:
    """Give the right answer to a standing query, for the next lesson."""
    client = server.connect()
    version = client.session(session).version if version is None else version
    client.feedback(session, name, version, label, random=random)
    click.echo(f"Kept {label!r} as the answer to {name} at version {version} of {session}.")


@click.command()
@click.argument("session_ids", metavar="[SESSION...]", nargs=-1)
@option("--changes", is_flag=True, help="Only answers that differ from the one before.")
@option("--alerts", is_flag=True, help="Alerts too.")
@option("--only-alerts", is_flag=True, help="Alerts, and no answers.")
@options.as_json
@options.server
def watch(
    session_ids: tuple[str, ...], changes: bool, alerts: bool, only_alerts: bool, as_json: bool, server: options.Server
) -> None:
    """Print answers as they are computed, for these sessions or for all."""
    with suppress(KeyboardInterrupt):
        for event in server.connect().events(*session_ids, changes=changes, alerts="only" if only_alerts else alerts):
            click.echo(event.model_dump_json() if as_json else _describe(event))


def _describe(event: "Event") -> str:
    if event.kind == "gap":
        return f"! {event.message}"
    if event.kind == "gate_shut":
        return f"! {event.session}: the gate is shut: {event.message}"
    if event.kind == "session_failed":
        return f"! {event.session}: {event.message}"
    if event.kind == "alert_blocked":
        return f"! {event.text}"
    if event.kind == "alert":
        return f"{event.text}  (past)" if event.past else event.text
    skipped = f", {event.skipped} skipped" if event.skipped else ""
    return f"{event.session}  {event.name or 'trend'}: {one_line(event.answer)}  ({_provenance(event)}{skipped})"


def _warnings(of: "Answer | SessionInfo") -> list[str]:
    return [
        *of.warnings,
        *([f"Its next bar has been overdue since {of.due:%Y-%m-%d %H:%M} UTC."] if of.overdue else []),
    ]


def _provenance(answer: "Answer") -> str:
    parts = [answer.basis.replace("_", " "), f"{answer.path} path", f"version {answer.version}"]
    parts += [f"gap {answer.gap:.1f}"] if answer.value is None and answer.basis != "no_data" else []
    parts += [f"over {answer.span.bars} bar(s) from {answer.span.first.isoformat()}"] if answer.span else []
    parts += [f"as of {answer.as_of.isoformat()}"] if answer.as_of else []
    parts += [f"risk at most {answer.risk_bound * 100:g}%"] if answer.risk_bound else []
    parts += [f"on {answer.headline.text!r}"] if answer.headline else []
    return ", ".join(parts)
