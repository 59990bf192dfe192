"""`alert` and `history`: they manage alerts, and show what was answered and what fired."""

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import note, one_line, print_json_lines, table
from headstart.cli.options import option
from headstart.schemas.events import describe_inputs

if TYPE_CHECKING:
    from headstart.client import Client
    from headstart.schemas.alerts import AlertInfo
    from headstart.schemas.history import HistoryEntry

ALERTS_NAMED = 5


@click.group()
def alert() -> None:
    """Manage alerts, which fire when an expression turns true."""


@alert.command()
@click.argument("name")
@click.argument("expression", required=False)
@option("--when", metavar="EXPRESSION", help="The condition, if it is not given as an argument.")
@options.listing("--sessions", "Watch only these. All by default.")
@option("--subscription", metavar="NAME", help="Watch only the sessions that this subscription feeds.")
@option("--cooldown-s", type=float, default=0, help="The least seconds between a session's firings, by its records.")
@option("--webhook", metavar="URL", help="Post each firing here. The server needs --allow-webhook for its host.")
@option("--secret", help="Sign with this one, and make none. Better set as HEADSTART_SECRET.")
@option("--topic", help="Write each firing to this Kafka topic.")
@option(
    "--notify",
    metavar="APPRISE_URL",
    multiple=True,
    help="Tell people in Slack, Discord, Telegram, Teams, ntfy or by email. The server needs --allow-notify. "
    "Repeatable. A channel's name, such as slack, keeps the URL that it has.",
)
@option("--deliver-past", is_flag=True, help="Also send firings about earlier times, as from a replay.")
@option("--paused", is_flag=True, help="Keep it from firing, until it is added again without this.")
@options.as_json
@options.server
def add(
    name: str, expression: str | None, when: str | None, as_json: bool, server: options.Server, **fields: Any
) -> None:
    """Add an alert, or replace the one of that name."""
    if not (condition := expression or when):
        raise click.UsageError("give the alert's condition, such as 'roc(close, 5) < -2'")
    if not fields["webhook"] and _from_environment("secret"):
        fields["secret"] = None
    added = server.connect().put_alert(name, condition, **fields)
    if as_json:
        click.echo(added.model_dump_json())
        return
    click.echo(f"{added.name} fires when this turns true: {added.when}")
    if added.paused:
        click.echo("It is paused.")
    if added.secret:
        click.echo(f"Its webhooks are signed with this secret, which is not shown again: {added.secret}")
    if len(added.addresses) > 1 and not added.deliver_past:
        note(f"Firings on records dated before {added.created:%FT%TZ} are kept, and sent only with --deliver-past.")
    if added.warning:
        note(added.warning)


@alert.command("list")
@options.as_json
@options.server
def list_alerts(as_json: bool, server: options.Server) -> None:
    """Show the alerts, and how their delivery is doing."""
    found = server.connect().alerts()
    if as_json:
        print_json_lines(found)
        return
    header = "name", "when", "sessions", "cooldown", "to", "delivered", "pending", "failures", "abandoned", "past"
    table(header, [row for each in found for row in _rows(each)])
    for each in found:
        if each.paused:
            note(f"{each.name} is paused.")
        if each.blocked:
            note(f"{each.name} cannot fire. {each.blocked}")
        if not each.deliver_past and any(count.past for count in each.deliveries.values()):
            note(f"{each.name} did not send its firings on records from before it was made: see --deliver-past.")
        for channel, count in each.deliveries.items():
            if count.last_error and count.last_error_at:
                note(f"{each.name}, to its {channel}, at {count.last_error_at:%Y-%m-%dT%H:%M:%SZ}: {count.last_error}")


@alert.command()
@click.argument("name")
@options.as_json
@options.server
def test(name: str, as_json: bool, server: options.Server) -> None:
    """Send a sample to each of an alert's addresses, and say which took it."""
    sent = server.connect().test_alert(name)
    if as_json:
        click.echo(sent.model_dump_json())
    else:
        click.echo(sent.text)
        table(("to", "outcome"), [(channel, each.reason or each.state) for channel, each in sent.outcomes.items()])
    if any(each.reason for each in sent.outcomes.values()):
        raise click.ClickException("the sample did not arrive everywhere")


@alert.command()
@click.argument("name")
@options.server
def remove(name: str, server: options.Server) -> None:
    """Remove an alert. What it has not delivered yet is dropped."""
    server.connect().delete_alert(name)
    click.echo(f"Removed {name}.")


@click.command()
@click.argument("session")
@click.argument("name", required=False)
@option("--from", "since", metavar="TIME", help="Only from this time on.")
@option("--to", "until", metavar="TIME", help="Only up to this time.")
@option(
    "--by",
    type=click.Choice(["time", "published"]),
    default="time",
    help="What --from and --to refer to: the bar's or the headline's time, or that of publication.",
)
@option("--kind", type=click.Choice(["answer", "alert"]), help="Only these.")
@option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.as_json
@options.server
def history(session: str, as_csv: bool, as_json: bool, server: options.Server, **wanted: Any) -> None:
    """Show a session's past answers and alerts, oldest first. NAME is a standing query's, an alert's, or trend."""
    from headstart.schemas.history import csv_lines

    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    client = server.connect()
    following = None
    rows = list[tuple[object, ...]]()
    while True:
        page = client.history(session, next=following, **wanted)
        if as_csv:
            click.echo(csv_lines(page.answers, header=following is None), nl=False)
        elif as_json:
            print_json_lines(page.answers)
        else:
            rows += map(_row, page.answers)
        if not (following := page.next):
            break
    if not (as_csv or as_json):
        table(("time", "version", "kind", "name", "answer", "basis", "about"), rows)


def note_unsent(client: "Client", sessions: Collection[str], since_seconds: float) -> None:
    """Says after a replay which alerts send nothing for records as old as its first."""
    from headstart.schemas.errors import HeadstartError

    # The key may be one that can only write.
    with suppress(HeadstartError):
        silent = [
            each.name
            for each in client.alerts()
            if len(each.addresses) > 1 and not (each.deliver_past or each.paused or each.subscription)
            if each.created.timestamp() > since_seconds and (not each.sessions or set(each.sessions) & set(sessions))
        ]
        if silent:
            names = ", ".join(silent[:ALERTS_NAMED]) + (" and others" if silent[ALERTS_NAMED:] else "")
            note(f"Firings of {names} on records older than the alert are kept, and sent only with --deliver-past.")


def _from_environment(parameter: str) -> bool:
    return click.get_current_context().get_parameter_source(parameter) is click.core.ParameterSource.ENVIRONMENT


def _rows(info: "AlertInfo") -> list[tuple[object, ...]]:
    """Gives a row for each channel. Only the first repeats the alert."""
    watched = (
        f"{len(info.sessions):,}" if len(info.sessions or ()) > 3 and info.sessions else ",".join(info.sessions or ())
    )
    watched = " ".join(filter(None, [watched, info.subscription and f"of {info.subscription}"])) or "all"
    alert_cells = info.name, one_line(info.when), watched, f"{info.cooldown_s:g} s" if info.cooldown_s else None
    rows: list[tuple[object, ...]] = []
    for place, (channel, count) in enumerate(info.deliveries.items()):
        counts = count.delivered, count.pending, count.failures, count.abandoned, count.past
        rows.append((*(("",) * 4 if place else alert_cells), info.addresses[channel] or channel, *counts))
    return rows


def _row(entry: "HistoryEntry") -> tuple[object, ...]:
    about = [describe_inputs(entry.inputs or {}), repr(entry.headline.text) if entry.headline else ""]
    fired = "fired (past)" if entry.past else "fired"
    answer = fired if entry.kind == "alert" else one_line(entry.answer) or None
    time = entry.time and entry.time.isoformat()
    return time, entry.version, entry.kind, entry.name or "trend", answer, entry.basis, " ".join(filter(None, about))
