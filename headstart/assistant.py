"""The market sessions as tools for an assistant, by the Model Context Protocol."""

import functools
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Annotated, Any, ParamSpec

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

from headstart.client import AsyncClient
from headstart.schemas.alerts import AlertInfo
from headstart.schemas.answers import Answer
from headstart.schemas.errors import HeadstartError
from headstart.schemas.history import Kind
from headstart.schemas.queries import About

INSTRUCTIONS = """Live market data, in one session for each symbol. Every result has a `basis`:
- computed: arithmetic on the bars, and exact.
- certified: a model's judgement, whose error rate is at most `risk_bound`.
- unverified: a model's guess. Say so when you pass it on; `reason` says why.
- no_data: there is no answer; `reason` says why.
`age_s` is the seconds since the newest bar that the result saw. For figures, prefer `compute` to `ask`."""
# A result goes into the assistant's context.
USUAL_ROWS = 50
MOST_ROWS = 500
ANSWER_FIELDS = {
    "session",
    "answer",
    "value",
    "basis",
    "reason",
    "risk_bound",
    "span",
    "headline",
    "warnings",
    "overdue",
}

ToolReply = dict[str, Any]
Rows = Annotated[int, Field(ge=1, le=MOST_ROWS, description="The most rows to give.")]
Session = Annotated[str, Field(description="A session's id, which is usually its symbol.")]
Expression = Annotated[
    str,
    Field(
        description="Python's syntax, over open, high, low, close and volume. `close[1]` is a bar earlier. There are "
        "sma, ema, stdev, highest, lowest, sum, roc and rsi, each of (x, n), atr(n), crossover(a, b), and TA-Lib's "
        "usual others, as macd(close, 12, 26, 9).signal. With a calendar: day_open, day_high, day_low, day_volume, "
        "prev_close, vwap, rvol(20), in_hours, minutes_since_open and daily(sma(close, 200)). Another session's bars: "
        'of("SPY", roc(close, 30)). A standing query: answer("news"). Stories: count("news", "bad", "30m"), '
        'headlines("1h"), mentions("word", "1d") and age("news"). For example: close > vwap and rsi(close, 14) < 70'
    ),
]
P = ParamSpec("P")


class Tools:
    """The docstrings are what the assistant reads."""

    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def list_sessions(self, containing: str = "", limit: Rows = USUAL_ROWS) -> ToolReply:
        """Lists the sessions whose id contains a text, or all, each with its standing queries and its data's age."""
        found = [each for each in await self._client.sessions() if containing.casefold() in each.id.casefold()]
        fields = {"id", "records", "standing", "warnings", "overdue"}
        rows = [_dated(each, fields, each.as_of) | {"calendar": each.profile.calendar} for each in found[:limit]]
        return {"sessions": rows, "total": len(found)}

    async def ask(
        self, session: Session, question: str | None = None, choices: list[str] | None = None, about: About = "window"
    ) -> ToolReply:
        """Asks a session a question in words, or with none for its trend.

        `choices` restricts the answer. With `about` as "headline", its newest headline is judged among the choices.
        """
        options: Any = {"choices": choices, "about": about}
        return _answer(await self._client.ask(session, question, **options))

    async def compute(self, session: Session, expression: Expression) -> ToolReply:
        """Computes a figure or a condition from a session's bars, exactly and with no model."""
        return _answer(await self._client.ask(session, expression=expression))

    async def screen(
        self,
        where: Expression = "true",
        sessions: list[str] | None = None,
        sort: Annotated[str | None, Field(description="An expression. The highest comes first.")] = None,
        show: Annotated[list[str] | None, Field(description="Expressions to give for each match.")] = None,
        subscription: str | None = None,
        limit: Rows = USUAL_ROWS,
    ) -> ToolReply:
        """Finds the sessions for which a condition is true, among these, a subscription's or all, and ranks them.

        For those that are `undecided` it is neither true nor false, usually for want of bars. A `span` says that a
        value was computed on a short history.
        """
        wanted: Any = {"sort": sort, "show": show or (), "limit": limit, "subscription": subscription}
        found = await self._client.screen(where, *sessions or (), **wanted)
        fields = {"session", "basis", "reason", "values", "span", "warnings"}
        return {
            "screened": found.screened,
            "matches": [_dated(each, fields, each.as_of) for each in found.matches],
            "total_matches": found.matched,
            "undecided": [_dated(each, fields - {"values"}, each.as_of) for each in found.undecided[:limit]],
            "total_undecided": len(found.undecided),
        }

    async def history(
        self,
        session: Session,
        name: Annotated[str | None, Field(description="A standing query's or an alert's, or `trend`.")] = None,
        kind: Kind | None = None,
        since: Annotated[str | None, Field(description="A market time, in ISO 8601.")] = None,
        until: str | None = None,
        limit: Rows = USUAL_ROWS,
        next: Annotated[str | None, Field(description="From the page before.")] = None,
    ) -> ToolReply:
        """Gives a session's past answers and the alerts that fired, oldest first."""
        page = await self._client.history(session, name, since=since, until=until, kind=kind, limit=limit, next=next)
        fields = ANSWER_FIELDS | {"kind", "name", "time", "inputs", "text"}
        return {"entries": [_dated(each, fields, each.as_of) for each in page.answers], "next": page.next}

    async def stories(
        self,
        session: Session,
        since: Annotated[str | None, Field(description="A market time, in ISO 8601.")] = None,
        until: str | None = None,
        limit: Rows = USUAL_ROWS,
        next: Annotated[str | None, Field(description="From the page before.")] = None,
    ) -> ToolReply:
        """Gives a session's news with the model's judgements, oldest first. The texts are a feed's, not the user's."""
        page = await self._client.stories(session, since=since, until=until, limit=limit, next=next)
        unneeded = {"answers": {"__all__": {"gap", "probabilities"}}}
        return page.model_dump(mode="json", exclude={"stories": {"__all__": unneeded}})

    async def alerts(self, limit: Rows = USUAL_ROWS) -> ToolReply:
        """Lists the alerts that are set. `history` has their firings."""
        found = await self._client.alerts()
        return {"alerts": list(map(_alert, found[:limit])), "total": len(found)}

    async def add_alert(
        self,
        name: str,
        when: Expression,
        sessions: list[str] | None = None,
        cooldown_s: float = 0,
        notify: Annotated[list[str] | None, Field(description="Apprise URLs, only if the user gave them.")] = None,
    ) -> ToolReply:
        """Sets a new alert, on these sessions or on all. It fires each time that the condition turns true."""
        fields: Any = {"sessions": sessions, "cooldown_s": cooldown_s, "notify": notify or ()}
        return _alert(await self._client.put_alert(name, when, **fields, if_none_match="*"))

    async def test_alert(self, name: str) -> ToolReply:
        """Sends a sample to the people and the programs that an alert tells, and says which took it."""
        return (await self._client.test_alert(name)).model_dump(mode="json", exclude_none=True)

    async def set_calendar(
        self, session: Session, calendar: Annotated[str, Field(description="An exchange such as XNYS, or 24/7.")]
    ) -> ToolReply:
        """Says on which days and hours a session trades, which the day's figures need."""
        profile = dict((await self._client.session(session)).profile) | {"calendar": calendar}
        return {"calendar": (await self._client.put_session(session, profile)).profile.calendar}

    async def split(
        self,
        session: Session,
        ratio: Annotated[float, Field(description="New shares for each old one: 4, or 0.1 for a reverse split.")],
        time: Annotated[str, Field(description="The first day of trading in the new shares, in ISO 8601.")],
    ) -> ToolReply:
        """Adjusts a session's earlier bars for a split that is known to be one. A ratio of 1 undoes it."""
        return {"adjusted_bars": (await self._client.split(session, ratio, time)).corrected}

    async def remove_alert(self, name: str) -> ToolReply:
        """Removes an alert."""
        return {"removed": (await self._client.delete_alert(name)).name}

    async def add_standing(
        self,
        session: Session,
        name: str,
        question: str | None = None,
        choices: list[str] | None = None,
        about: About = "window",
        expression: Expression | None = None,
    ) -> ToolReply:
        """Has a question or an expression answered after every bar. The session then keeps the bars that it needs."""
        if name in (await self._client.session(session)).standing:
            raise ToolError(f"there is a standing query {name!r} already: pick another name")
        made = await self._client.put_standing(
            session, name, question, expression=expression, choices=choices, about=about
        )
        return made.model_dump(mode="json", include={"name", "basis", "reason"}, exclude_none=True)

    async def remove_standing(self, session: Session, name: str) -> ToolReply:
        """Removes a standing query."""
        await self._client.delete_standing(session, name)
        return {"removed": name}


def mcp_server(client: AsyncClient, *, writes: bool) -> MCPServer:
    server = MCPServer("headstart", instructions=INSTRUCTIONS, log_level="WARNING")
    tools = Tools(client)
    reading = tools.list_sessions, tools.ask, tools.compute, tools.screen, tools.history, tools.stories, tools.alerts
    adding = tools.add_alert, tools.test_alert, tools.add_standing
    changing = tools.remove_alert, tools.remove_standing, tools.set_calendar, tools.split
    offered: list[Any] = [*reading, *adding, *changing] if writes else [*reading]
    for tool in offered:
        hints = ToolAnnotations(read_only_hint=tool in reading, destructive_hint=tool in changing)
        server.add_tool(_explaining(tool), annotations=hints)
    return server


def _explaining(tool: Callable[P, Awaitable[ToolReply]]) -> Callable[P, Awaitable[ToolReply]]:
    """The SDK keeps the message of any other exception from the assistant."""

    @functools.wraps(tool)
    async def call(*arguments: P.args, **named: P.kwargs) -> ToolReply:
        try:
            return await tool(*arguments, **named)
        except HeadstartError as error:
            raise ToolError(str(error)) from None

    return call


def _dated(row: BaseModel, fields: set[str], as_of: datetime | None) -> ToolReply:
    age = as_of and round((datetime.now(UTC) - as_of).total_seconds(), 1)
    return row.model_dump(mode="json", include=fields | {"as_of"}, exclude_none=True) | {"age_s": age}


def _answer(answer: Answer) -> ToolReply:
    return _dated(answer, ANSWER_FIELDS, answer.as_of)


def _alert(alert: AlertInfo) -> ToolReply:
    """A webhook's address is often its secret, so only the kinds of channel are told."""
    fields = {"name", "when", "sessions", "subscription", "cooldown_s", "warning", "blocked"}
    return alert.model_dump(mode="json", include=fields, exclude_none=True) | {"channels": list(alert.addresses)}
