"""Commands that mend what a session holds, or take it away."""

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
@click.argument("ratio", metavar="NEW:OLD")
@option("--at", metavar="TIME", required=True, help="The first day, or time, of trading in the new shares.")
@options.server
def split(session: str, ratio: str, at: str, server: options.Server) -> None:
    """Adjust a session's earlier prices and volumes for a split, such as 4:1. No alert fires."""
    outcome = server.connect().split(session, ratio, at)
    done = (
        f"{session} had this split already"
        if outcome.duplicates
        else f"Adjusted {outcome.corrected} of {session}'s bars"
    )
    click.echo(f"{done}. It is at version {outcome.version}.")


@click.command()
@click.argument("session")
@options.server
def delete(session: str, server: options.Server) -> None:
    """Delete a session, even one that is damaged."""
    server.connect().delete_session(session)
    click.echo(f"Deleted {session}.")
