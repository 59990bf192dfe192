"""The class of every route of the API. It refuses what the route would ignore, and reads large bodies in slices."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError

from headstart.cluster import sliced_json
from headstart.infra.tasks.pacing import Pacer
from headstart.ingest.recognition.nested import hold_at_most
from headstart.ingest.recognition.pushed import PushedRecord
from headstart.schemas import messages, responses
from headstart.schemas.base import Name
from headstart.schemas.chat import COUNT_TOKENS, MAX_MESSAGES, MAX_TOOLS, MESSAGES, POSTED, RESPONSES, Message, Tool
from headstart.schemas.errors import MAX_PROBLEMS_NAMED, InvalidInput
from headstart.schemas.records import MAX_BATCH, Delivery

# The middleware leaves the tenant's pacer in the request's scope, under this key.
PACER = "headstart.pacer"
MANY_VALUES = {
    "/v1/sessions/{id}/records": 2_000_000,
    **dict.fromkeys(POSTED, 200_000),
    "/v1/subscriptions/{name}": 60_000,
}
# Outside of the long lists below. Each value can be an error, and naming those is work for one turn of the loop.
MAX_VALUES = 10_000
MAX_SYMBOLS = 50_000
PARSED_AT_ONCE = 4
# Parsed records take ten times the memory of their text, and the garbage collector's pauses grow with them.
LARGE_BATCH_BYTES = 2**18
LARGE_BATCHES_AT_ONCE = 2
REPEATABLE = "sessions", "show"
# Azure's flavour of OpenAI's clients always sends the first, and Anthropic's beta client the second.
HARMLESS_TO_CHAT = "api-version", "beta"

# Lists whose items are validated one by one, with their greatest lengths; and the internal calls' wrappers of them.
_Lists = dict[str, tuple[TypeAdapter[Any], float]]
_LONG_LISTS: _Lists = {
    "records": (TypeAdapter(PushedRecord), MAX_BATCH),
    "deliveries": (TypeAdapter(Delivery), math.inf),
    "messages": (TypeAdapter(Message), MAX_MESSAGES),
    "tools": (TypeAdapter(Tool), MAX_TOOLS),
    "symbols": (TypeAdapter(Name), MAX_SYMBOLS),
}
_ANTHROPICS: _Lists = {
    "messages": (TypeAdapter(messages.Turn), MAX_MESSAGES),
    "tools": (TypeAdapter(messages.Tool), MAX_TOOLS),
}
_OWN_LISTS: dict[str, _Lists] = {
    RESPONSES: {
        "input": (TypeAdapter(responses.Item), MAX_MESSAGES),
        "tools": (TypeAdapter(responses.FunctionTool), MAX_TOOLS),
    },
    MESSAGES: _ANTHROPICS,
    COUNT_TOKENS: _ANTHROPICS,
}
_WRAPPERS = "mutation", "call", "request"


class _ParsedRequest(Request):
    def __init__(self, request: Request, body: bytes, parsed: Any) -> None:
        super().__init__(request.scope, request.receive)
        self._raw = body
        self._parsed = parsed

    async def body(self) -> bytes:
        return self._raw

    async def json(self) -> Any:
        return self._parsed


class CheckedRoute(APIRoute):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._large_batches = asyncio.Semaphore(LARGE_BATCHES_AT_ONCE)
        self._parsing = asyncio.Semaphore(PARSED_AT_ONCE)
        super().__init__(*arguments, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            self._check_parameters(request)
            body = await request.body()
            pacer = request.scope[PACER]
            if not self.dependant.body_params:
                await _check_no_body(body, pacer)
                return await handle(request)
            if len(body) <= sliced_json.PIECE_CHARACTERS:
                sliced_json.check_nesting(body, self._levels)
                return await handle(request)
            async with self._slot_for(body):
                return await handle(_ParsedRequest(request, body, await self._parse(body, pacer)))

        return checked

    async def _parse(self, body: bytes, pacer: Pacer) -> Any:
        async with self._parsing:
            parsed = await sliced_json.parse(body, pacer, self._max_values, self._levels)
            if self._max_values > MAX_VALUES:
                lists = _OWN_LISTS.get(self.path, _LONG_LISTS)
                if not self._internal:
                    _check_the_rest(parsed, lists)
                await _validate_long_lists(parsed, lists, pacer)
            return parsed

    @property
    def _internal(self) -> bool:
        """Whether a gateway sent this. It has held the call to the limits, and wrapped it in a few more levels."""
        return self.path.startswith("/internal/")

    @property
    def _levels(self) -> int:
        return sliced_json.MAX_NESTING + len(_WRAPPERS) * self._internal

    @property
    def _max_values(self) -> float:
        return math.inf if self._internal else MANY_VALUES.get(self.path, MAX_VALUES)

    def _slot_for(self, body: bytes) -> AbstractAsyncContextManager[None]:
        large = self.path.endswith("/records") and len(body) > LARGE_BATCH_BYTES
        return self._large_batches if large else nullcontext()

    def _parameters(self) -> Iterator[str]:
        """Names the route's query parameters, which it takes one by one or as a model."""
        for parameter in self.dependant.query_params:
            fields = getattr(parameter.field_info.annotation, "model_fields", {})
            yield from [field.alias or name for name, field in fields.items()] or [parameter.alias]

    def _check_parameters(self, request: Request) -> None:
        if not request.scope["query_string"]:
            return
        known = list(self._parameters())
        for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
            if name not in known and not (name in HARMLESS_TO_CHAT and "chat" in self.tags):
                takes = ", ".join(known) or "none"
                raise _refusal(name, f"is unknown, or not supported; of query parameters, this route takes {takes}")
            if count > 1 and name not in REPEATABLE:
                raise _refusal(name, "is given more than once")


def _refusal(name: str, reason: str) -> InvalidInput:
    return InvalidInput.naming([{"type": "value_error", "loc": [name], "msg": reason}])


async def _check_no_body(body: bytes, pacer: Pacer) -> None:
    if body != b"{}" and body.strip() and (given := await sliced_json.parse(body, pacer, MAX_VALUES)):
        name = next(iter(given)) if isinstance(given, dict) else "body"
        raise _refusal(name, "is unknown, or not supported; this route takes no body")


def _check_the_rest(parsed: Any, lists: _Lists) -> None:
    """Holds what is beside the long lists to the limit of any other body."""
    found = [parsed]
    if isinstance(parsed, dict):
        found = [value for name, value in parsed.items() if name not in lists or not isinstance(value, list)]
    if not hold_at_most(found, MAX_VALUES):
        raise sliced_json.too_many(MAX_VALUES)


async def _validate_long_lists(parsed: Any, lists: _Lists, pacer: Pacer) -> None:
    """Replaces their items by models, which the route's own validation then takes as they are."""
    problems: list[dict[str, Any]] = []
    unnamed = 0
    async for name, items, index in pacer.sliced(_items_of(parsed, lists)):
        try:
            items[index] = lists[name][0].validate_python(items[index])
        except ValidationError as error:
            if len(problems) < MAX_PROBLEMS_NAMED:
                problems += [{**problem, "loc": (name, index, *problem["loc"])} for problem in error.errors()]
            else:
                unnamed += error.error_count()
    if problems:
        raise InvalidInput.naming(problems, unnamed=unnamed)


def _items_of(parsed: Any, lists: _Lists) -> Iterator[tuple[str, list[Any], int]]:
    for name, value in parsed.items() if isinstance(parsed, dict) else ():
        if name in _WRAPPERS:
            yield from _items_of(value, lists)
        elif name in lists and isinstance(value, list):
            if len(value) > (most := lists[name][1]):
                raise _refusal(name, f"can have at most {most} items, not {len(value)}")
            for index, item in enumerate(value):
                if name == "deliveries":
                    yield from _items_of(item, lists)
                yield name, value, index
