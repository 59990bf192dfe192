"""`mcp`: serves the market sessions to an assistant."""

import asyncio
import importlib.util

import click

from headstart.cli import options
from headstart.cli.options import option


@click.command()
@option("--allow-writes", is_flag=True, help="Let it add and remove alerts and standing queries.")
@options.server
def mcp(allow_writes: bool, server: options.Server) -> None:
    """Give an assistant a server's sessions, by the Model Context Protocol on standard input and output."""
    if importlib.util.find_spec("mcp") is None:
        raise click.ClickException('this needs the MCP SDK: in a clone of headstart, `pip install ".[mcp]"`')
    from headstart.assistant import mcp_server
    from headstart.client import AsyncClient

    async def serve() -> None:
        async with AsyncClient(server.url, server.api_key) as client:
            await mcp_server(client, writes=allow_writes).run_stdio_async()

    asyncio.run(serve())
