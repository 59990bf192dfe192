"""`connect`: streams a live source into sessions over HTTP, or into a Kafka topic."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import kafka_options, options
from headstart.cli.display import note
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.client import AsyncClient
    from headstart.infra.kafka.broker import Broker
    from headstart.ingest.connectors.base import Held, Page
    from headstart.ingest.connectors.follower import Destination
    from headstart.schemas.profile import Profile
    from headstart.schemas.queries import StandingQuery
    from headstart.schemas.sources import LiveSource


def _names(_context: click.Context, _option: click.Parameter, given: Sequence[str]) -> dict[str, list[str]] | None:
    names: dict[str, list[str]] = {}
    for symbol, _, name in (each.partition("=") for each in given):
        if not name:
            raise click.BadParameter("give SYMBOL=NAME, as in AAPL=Apple")
        names.setdefault(symbol.strip(), []).append(name.strip())
    return names or None


@click.command()
@click.argument("connect", metavar="ccxt:EXCHANGE|alpaca|rss")
@click.argument("urls", metavar="[URL]...", nargs=-1)
@options.listing("--symbols", "As the source writes them, such as BTC/USD or AAPL.")
@options.server
@kafka_options.broker
@option("--topic", help="Send to this Kafka topic, and not over HTTP.")
@option("--session-id", show_default="{symbol}", help="A template for the sessions' ids, such as {symbol}@1h.")
@options.profile
@options.standing
@option("--interval", show_default="1m", help="A bar's length, such as 15m, 4h or 1d.")
@option("--history", type=int, show_default="1000", help="The fewest bars to load at the start.")
@option("--trades", is_flag=True, default=None, help="ccxt: send trades, of which the session makes its bars.")
@option("--feed", type=click.Choice(["iex", "sip"]), show_default="iex", help="Alpaca: sip needs a paid plan.")
@option("--news/--no-news", default=None, show_default="news", help="Alpaca: send its news too.")
@option("--name", "names", metavar="SYMBOL=NAME", multiple=True, callback=_names, help="RSS: a name. Repeatable.")
@options.listing("--urls-env", "RSS: variables that each hold a feed's URL, if that is a secret.")
@option("--poll-s", type=float, show_default="5; for trades 1; for RSS 120", help="Seconds between two looks.")
@option("--address", metavar="URL", help="Ask this host in place of the exchange's or Alpaca's own.")
def connect(
    server: options.Server,
    kafka: "Broker | None",
    topic: str | None,
    profile_file: Path | None,
    standing: Path | None,
    **given: Any,
) -> None:
    """Stream an exchange's prices, Alpaca's bars and news, or RSS and Atom feeds, until Ctrl-C.

    Alpaca's key comes from APCA_API_KEY_ID and APCA_API_SECRET_KEY.
    """
    shaping = {"--profile": profile_file, "--standing": standing, "--session-id": given["session_id"]}
    kafka_options.check_topic(kafka, topic, shaping)

    from headstart.client import AsyncClient
    from headstart.infra.settings_files import read_profile, read_standing
    from headstart.ingest.connectors.bars import History
    from headstart.ingest.connectors.follower import Follower
    from headstart.ingest.connectors.kinds import connector_for
    from headstart.ingest.connectors.topic import Topic
    from headstart.schemas.base import validated
    from headstart.schemas.sources import LiveSource

    source = validated(LiveSource, {name: value for name, value in given.items() if value not in (None, ())})
    profile, queries = read_profile(profile_file) if profile_file else None, read_standing(standing)
    source.check_interval("--profile", profile.interval_s if profile else None)
    connector = connector_for(source, History.of(source, filter(None, (each.expression for each in queries.values()))))

    async def follow() -> None:
        async with AsyncExitStack() as stack:
            destination: Destination
            if kafka and topic:
                stack.push_async_callback((destination := Topic(kafka, topic, source)).close)
                note(f"To have a server read it: headstart subscribe {topic}")
            else:
                client = await stack.enter_async_context(AsyncClient(server.url, server.api_key))
                await client.sessions()  # so that a wrong URL is an error, and is not tried for ever
                destination = Sessions(client, source, profile, queries)
            follower = Follower(source.connect, connector, source.symbols, destination, strict=True)
            stack.callback(lambda: note(f"Read {follower.sent.total():,} records."))
            note(f"Following {len(source.symbols)} symbol(s) on {source.connect}. Ctrl-C stops.")
            await follower.run()

    with suppress(KeyboardInterrupt):
        asyncio.run(follow())


class Sessions:
    """A server's sessions as a source's destination."""

    def __init__(
        self,
        client: "AsyncClient",
        source: "LiveSource",
        profile: "Profile | None",
        standing: Mapping[str, "StandingQuery"],
    ) -> None:
        self._client = client
        self._source = source
        self._profile = profile
        self._standing = standing

    async def prepare(self, symbols: Sequence[str]) -> dict[str, "Held"]:
        return {symbol: await self._prepare(self._source.session_for(symbol)) for symbol in symbols}

    async def send(self, page: "Page") -> None:
        from headstart.schemas.errors import InvalidInput

        session_id = self._source.session_for(page.symbol)
        if page.split:
            # It is refused if the session's bars are adjusted already.
            with suppress(InvalidInput):
                await self._client.split(session_id, page.split.ratio, page.split.time)
        await self._client.push(session_id, page.records, daily=page.daily)

    async def _prepare(self, session_id: str) -> "Held":
        from headstart.ingest.connectors.base import Held
        from headstart.schemas.errors import NotFound
        from headstart.sessions.expressions.checks import readers_last

        try:
            info = await self._client.session(session_id)
        except NotFound:
            info = await self._client.put_session(session_id)
        self._source.check_interval(session_id, info.profile.interval_s if info.as_of else None)
        if (profile := self._source.shaped(self._profile or info.profile)) != info.profile:
            await self._client.put_session(session_id, profile)
        for name in readers_last(self._standing):
            await self._client.put_standing(session_id, name, **dict(self._standing[name]))
        return Held.of((await self._client.window(session_id)).bars, info.open_bar)
