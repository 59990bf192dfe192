"""Commands that take bad records, or a whole session, away."""

from typing import Any

import click

from headstart.cli import options
from headstart.cli.options import option


@click.command("remove-records")
@click.argument("session")
@option("--of", type=click.Choice(["bars", "trades", "headlines"]), show_default="all", help="The kind of record.")
@option("--time", metavar="TIME", help="Remove the records of this very time.")
@option("--since", metavar="TIME", help="Remove the records from this time on.")
@option("--until", metavar="TIME", help="Remove the records up to this time, and at it.")
@options.server
def remove_records(session: str, server: options.Server, **removal: Any) -> None:
    """Remove a session's records of one time, or of a span of times."""
    outcome = server.connect().remove_records(session, **removal)
    click.echo(f"Removed {outcome.removed} of {session}'s records. It is at version {outcome.version}.")


@click.command()
@click.argument("session")
@options.server
def delete(session: str, server: options.Server) -> None:
    """Delete a session, even one that is damaged."""
    server.connect().delete_session(session)
    click.echo(f"Deleted {session}.")
