"""Asks a schema registry for schemas, through Confluent's API, and keeps their decoders."""

import asyncio
import re
import subprocess
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from urllib.parse import quote
from uuid import UUID

import httpx2
from aiokafka.errors import KafkaError
from cachetools import LRUCache, TTLCache
from pydantic import BaseModel, Field, ValidationError

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.registry.documents import Document
from headstart.ingest.kafka.registry.framing import Decoder, Decoders, SchemaId, name_of
from headstart.schemas.errors import Unavailable

TIMEOUT_SECONDS = 10
SCHEMAS_KEPT = 256
REFUSALS_KEPT = 1024
REFUSAL_SECONDS = 10
MAX_SCHEMA_MIB, MAX_REFERENCES = 4, 100
# For a subject, a version and a schema. Any other 404 is from a wrong URL, or from a proxy.
NOT_FOUND_CODES = 40401, 40402, 40403
# Each takes a while to import, so only those that are met are.
MODULES = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json_schema"}


class _Reference(BaseModel):
    name: str
    subject: str
    version: int


class _Registered(BaseModel):
    text: str = Field(alias="schema")
    kind: str | None = Field(None, alias="schemaType")
    references: list[_Reference] | None = None
    subject: str | None = None


class _Refusal(BaseModel):
    error_code: int


class _Unusable(Exception):
    """What is wrong with one schema, and stays so however often it is asked for."""


class Registry:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._decoders: LRUCache[SchemaId, Decoder] = LRUCache(SCHEMAS_KEPT)
        self._refusals: TTLCache[SchemaId, str] = TTLCache(REFUSALS_KEPT, REFUSAL_SECONDS)

    def known(self, ids: Collection[SchemaId]) -> dict[SchemaId, Decoder | str]:
        return {each: found for each in ids if (found := self._decoders.get(each) or self._refusals.get(each))}

    async def decoders(self, ids: Collection[SchemaId]) -> Decoders:
        """Has an entry for every id. Raises `Unavailable` if the registry does not say whether it has one of them."""
        found = self.known(ids)
        if missing := [each for each in ids if each not in found]:
            async with self._connected() as http:
                for schema_id in missing:
                    try:
                        found[schema_id] = self._decoders[schema_id] = await self._decoder(http, schema_id)
                    except _Unusable as error:
                        reason = f"{name_of(schema_id)} cannot be used: {str(error)[:500]}"
                        found[schema_id] = self._refusals[schema_id] = reason
        return found

    async def check(self) -> None:
        """Raises unless the registry lets us in, and says of a schema that it has it or has not."""
        async with self._connected() as http:
            with suppress(_Unusable):
                await self._get(http, f"schemas/ids/{2**31 - 1}")

    async def _decoder(self, http: httpx2.AsyncClient, schema_id: SchemaId) -> Decoder:
        number, subject = schema_id
        if isinstance(number, int) and number <= 0:
            raise _Unusable("no registry gives such an id")
        path = f"schemas/guids/{UUID(bytes=number)}" if isinstance(number, bytes) else f"schemas/ids/{number}"
        try:
            root = await self._get(http, path, **{"subject": subject} if subject else {})
        except _Unusable:
            root = await self._get(http, path)  # a subject may be named after its record, and not its topic
        documents, seen = list[Document](), set[str]()
        context = re.match(r":\.[^:]*:", root.subject or "")

        async def gather(name: str, schema: _Registered) -> None:
            """Lists a schema after all those that it refers to."""
            for each in schema.references or ():
                if each.name not in seen:
                    seen.add(each.name)
                    if len(seen) > MAX_REFERENCES:
                        raise _Unusable(f"it has over {MAX_REFERENCES} references")
                    # A reference that names no context is in its schema's.
                    named = quote(
                        context[0] + each.subject if context and each.subject[:2] != ":." else each.subject, safe=""
                    )
                    await gather(each.name, await self._get(http, f"subjects/{named}/versions/{each.version}"))
            documents.append(Document(name, schema.text))

        await gather("the schema", root)
        return await asyncio.to_thread(_compiled, root.kind or "AVRO", documents)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[httpx2.AsyncClient]:
        broker, user = self._broker, self._broker.schema_registry_user
        try:
            headers = {"target-sr-cluster": broker.schema_registry_cluster}
            if broker.schema_registry_oauth and (tokens := broker.tokens):
                headers["Authorization"] = f"Bearer {await tokens.token()}"
                headers["Confluent-Identity-Pool-Id"] = tokens.extensions().get("identityPoolId")
            async with httpx2.AsyncClient(
                base_url=broker.schema_registry or "",
                auth=(user, broker.schema_registry_password or "") if user else None,
                headers={name: value for name, value in headers.items() if value},
                verify=broker.https,
                timeout=None,
                trust_env=False,
            ) as http:
                yield http
        except (httpx2.HTTPError, KafkaError, TimeoutError) as error:
            raise self._unavailable(f"is unavailable: {str(error) or 'it did not reply'}") from error

    async def _get(self, http: httpx2.AsyncClient, path: str, **params: str) -> _Registered:
        # A schema that has been deleted softly still describes the messages that were written with it.
        asking, body = http.stream("GET", path, params=params | {"deleted": "true"}), b""
        async with asyncio.timeout(TIMEOUT_SECONDS), asking as response:
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > MAX_SCHEMA_MIB * 2**20:
                    if response.status_code == 200 and body.startswith(b"{"):
                        raise _Unusable(f"it is over {MAX_SCHEMA_MIB} MiB")
                    break
        status = response.status_code
        with suppress(ValidationError):
            if status == 200:
                schema = _Registered.model_validate_json(body)
                # A descriptor needs no compiling. Asked for one of another type, Confluent's older servers fail.
                is_source = schema.kind == "PROTOBUF" and "format" not in params
                return await self._get(http, path, **params, format="serialized") if is_source else schema
            if status == 404 and _Refusal.model_validate_json(body).error_code in NOT_FOUND_CODES:
                raise _Unusable(f"the registry has no {path}")
        if status in (401, 403):
            option = "cluster" if self._broker.schema_registry_oauth else "user"
            raise self._unavailable(f"answered {status}: check --schema-registry-{option}, and what the user may read")
        hint = "" if status >= 500 or status == 429 else " with no schema: check the path in --schema-registry"
        raise self._unavailable(f"answered {status}{hint}")

    def _unavailable(self, what: str) -> Unavailable:
        return Unavailable(f"the schema registry at {self._broker.schema_registry} {what}")


def _compiled(kind: str, documents: list[Document]) -> Decoder:
    if kind not in MODULES:
        raise _Unusable(f"its type is {kind}, and none of {', '.join(MODULES)}")
    make = import_module(f"{__package__}.{MODULES[kind]}").decoder
    try:
        decoder: Decoder = make(documents)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"a schema could not be compiled: {error}") from error
    except Exception as error:
        raise _Unusable(f"{type(error).__name__}: {error}") from None
    return decoder
