"""Bytes from Confluent's own serializers become the right records, and other bytes get a reason."""

import json
import random
import ssl
from base64 import b64encode
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
import trustme
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.dispatch import Dispatcher
from headstart.ingest.kafka.poll import Poll
from headstart.ingest.kafka.registry import framing
from headstart.ingest.kafka.registry.client import Registry
from headstart.local.processes import free_port
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.schemas.records import Bar, Trade
from headstart.schemas.subscriptions import SubscriptionInfo
from tests.support.registry import message_class, replying, serialized, stand_in

NOON = datetime(2024, 3, 13, 12, 0, 0, 123000, UTC)
NOON_MS = 1710331200123
BAR = {"symbol": "SPY", "time": NOON_MS, "close": 100.1}
READ = [("SPY", Bar(time=NOON, close=100.1))]
PROTO = 'syntax = "proto3"; package market; '
PLAIN_BAR = PROTO + "message Bar { string symbol = 1; int64 time = 2; double close = 3; }"


@pytest.fixture
def registry():
    with stand_in() as registry:
        yield registry


def broker_of(registry, **options):
    return Broker("unused:1", schema_registry=registry.url, **options)


def avro_schema(name="Bar", **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return json.dumps({"type": "record", "name": name, "namespace": "market", "fields": fields})


def avro_bar(**types):
    return avro_schema(**{"symbol": "string", "time": "long", "close": "double"} | types)


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def message(value, key=None, headers=()):
    return SimpleNamespace(topic="bars", partition=0, offset=0, timestamp=0, key=key, value=value, headers=headers)


def framed(registry, text, kind="AVRO", body=b"", references=None):
    return b"\0" + registry.client.register_schema("any", Schema(text, kind, references or [])).to_bytes(4) + body


async def read(registry, *messages, **subscription):
    """Gives the sessions' records, and then the reasons for any refusals."""
    messages = [message(each) if isinstance(each, bytes) else each for each in messages]
    ids = {each for its_own in map(framing.schema_ids, messages) for each in its_own}
    decoders = await Registry(broker_of(registry)).decoders(ids) if registry else {}
    dispatcher = Dispatcher(SubscriptionInfo(name="s", topics=["bars"], **subscription), 60)
    poll = await Poll.of(await dispatcher.decode(messages, decoders))
    found = [(session, record) for session, entries in poll.addressed.items() for *_, record in entries]
    return found + [reason for reasons in poll.problems.values() for reason in reasons]


@pytest.mark.parametrize(
    ("kind", "written", "time"),
    [
        (logical("long", "timestamp-millis"), NOON, NOON),
        (logical("long", "timestamp-micros"), NOON.replace(microsecond=123456), NOON.replace(microsecond=123456)),
        (logical("long", "timestamp-nanos"), NOON_MS * 10**6 + 456_789, NOON.replace(microsecond=123456)),
        (logical("long", "local-timestamp-millis"), NOON_MS, NOON),
        (["null", logical("long", "timestamp-millis")], NOON, NOON),
        (logical("int", "date"), date(2024, 3, 13), datetime(2024, 3, 13, tzinfo=UTC)),
        # As bare numbers, these would be taken for seconds.
        (logical("long", "timestamp-millis"), 86_400_000, datetime(1970, 1, 2, tzinfo=UTC)),
        (logical("long", "timestamp-micros"), -86_400_000_000, datetime(1969, 12, 31, tzinfo=UTC)),
    ],
)
async def test_avros_times(registry, kind, written, time):
    value = serialized(AvroSerializer(registry.client, avro_bar(time=kind)), BAR | {"time": written})
    assert await read(registry, value) == [("SPY", Bar(time=time, close=100.1))]


@pytest.mark.parametrize(
    ("kind", "written", "close"),
    [
        (logical("bytes", "decimal", precision=18, scale=8), Decimal("67123.45678901"), 67123.45678901),
        (logical("bytes", "decimal", precision=6, scale=2), Decimal("-37.63"), -37.63),
        (logical("bytes", "decimal", precision=6), Decimal(128), 128),
        (logical("fixed", "decimal", name="Price", size=8, precision=12, scale=4), Decimal("0.0007"), 0.0007),
        (["null", logical("bytes", "decimal", precision=6, scale=2)], Decimal("100.10"), 100.1),
        ("float", 100.1, 100.1),
        ({"type": "string", "avro.java.string": "String"}, "100.10", 100.1),
    ],
)
async def test_avros_numbers(registry, kind, written, close):
    value = serialized(AvroSerializer(registry.client, avro_bar(close=kind)), BAR | {"close": written})
    assert await read(registry, value) == [("SPY", Bar(time=NOON, close=close))]


async def test_each_message_is_read_by_its_own_version_of_a_schema(registry):
    venue = {"type": "enum", "name": "Venue", "symbols": ["ARCA"]}
    versions = [
        (avro_bar(close="int"), {"close": 1}),
        (avro_schema(venue=venue, close="double", time="long", symbol="string"), {"venue": "ARCA", "close": 2.5}),
        (avro_bar(volume=["null", "long"]), {"close": 3, "volume": 7}),
        (avro_bar(volume=["null", "long"]), {"close": 4, "volume": None}),
    ]
    values = [serialized(AvroSerializer(registry.client, schema), BAR | fields) for schema, fields in versions]
    found = await read(registry, *values, json.dumps(BAR).encode(), values[0])
    expected = [(1, None), (2.5, None), (3, 7), (4, None), (100.1, None), (1, None)]
    assert [(each.close, each.volume) for _, each in found] == expected


async def test_avro_with_a_reference_and_a_mapping(registry):
    tick = avro_schema("Tick", at=logical("long", "timestamp-millis"), px="double")
    registry.client.register_schema("ticks/v1", Schema(tick, "AVRO"))
    batch = avro_schema("Batch", code="string", ticks={"type": "array", "items": "market.Tick"})
    serializer = AvroSerializer(registry.client, Schema(batch, "AVRO", [SchemaReference("market.Tick", "ticks/v1", 1)]))
    value = serialized(serializer, {"code": "SPY", "ticks": [{"at": NOON, "px": price} for price in (1, 2)]})
    mapping = {"records": "ticks", "fields": {"symbol": "code", "time": "at", "price": "px"}}
    assert await read(registry, value, mapping=mapping) == [("SPY", Trade(time=NOON, price=each)) for each in (1, 2)]


async def test_the_symbol_may_be_in_a_key_framed_or_not(registry):
    value = serialized(AvroSerializer(registry.client, avro_schema(time="long", close="double")), BAR)

    def key(schema, held):
        return serialized(AvroSerializer(registry.client, schema), held, field=MessageField.KEY)

    for given in [
        b"SPY",
        key('"string"', "SPY"),
        key(avro_schema("Key", ticker="string"), {"ticker": "SPY"}),
        key(avro_schema("Key", venue="string", symbol="string"), {"venue": "ARCA", "symbol": "SPY"}),
    ]:
        assert await read(registry, message(value, given)) == READ
    for given in [key('"long"', 7), (7).to_bytes(8)]:
        (reason,) = await read(registry, message(value, given))
        assert reason.startswith("symbol: ")
        assert (
            await read(registry, message(serialized(AvroSerializer(registry.client, avro_bar()), BAR), given)) == READ
        )


@pytest.mark.parametrize("kind", ["avro", "protobuf"])
async def test_a_schemas_guid_may_be_in_a_header(registry, kind):
    settings, headers = {"schema.id.serializer": header_schema_id_serializer}, []
    if kind == "avro":
        value = serialized(AvroSerializer(registry.client, avro_bar(), conf=settings), BAR, headers=headers)
    else:
        made = message_class("market.Bar", {"bar.proto": PLAIN_BAR})
        value = serialized(ProtobufSerializer(made, registry.client, settings), made(**BAR), headers=headers)
    assert await read(registry, message(value, headers=headers)) == READ
    assert registry.asked[0].startswith("/schemas/guids/")


async def test_protobufs_times_decimals_references_and_nested_types(registry):
    imports = "google/protobuf/timestamp", "google/protobuf/wrappers", "google/type/decimal", "google/type/money"
    imports = "".join(f'import "{each}.proto"; ' for each in (*imports, "confluent/type/decimal", "venue"))
    source = """message Other { int32 n = 1; }
        message Feed { message Status {} message Bar {
            string symbol = 1; google.protobuf.Timestamp time = 2; google.type.Decimal open = 3;
            google.type.Money high = 4; float low = 5; confluent.type.Decimal close = 6;
            google.protobuf.Int64Value volume = 7; Venue venue = 8; map<string, string> tags = 9; } }"""
    sources = {"venue.proto": PROTO + "enum Venue { NONE = 0; ARCA = 1; }", "bar.proto": PROTO + imports + source}
    made = message_class("market.Feed.Bar", sources)
    prices = {"open": {"value": "100.2"}, "high": {"units": 101, "nanos": 250_000_000}, "low": 99.9}
    prices["close"] = {"value": (10010).to_bytes(2), "scale": 2}
    time = {"seconds": NOON_MS // 1000, "nanos": 123_000_000}
    bars = [
        made(symbol="SPY", time=time, venue=1, tags={"feed": "sip"}, **prices, **more)
        for more in ({"volume": {"value": 0}}, {})
    ]
    values = [serialized(ProtobufSerializer(made, registry.client), each) for each in bars]
    expected = [Bar(time=NOON, open=100.2, high=101.25, low=99.9, close=100.1, volume=each) for each in (0, None)]
    assert await read(registry, *values) == [("SPY", each) for each in expected]
    mapping = {"fields": {"symbol": "tags.feed", "time": "time", "close": "close"}, "where": {"venue": "ARCA"}}
    assert await read(registry, values[0], mapping=mapping) == [("sip", READ[0][1])]


async def test_protobuf_as_source_and_fields_that_the_schema_does_not_have(registry):
    newer = message_class("market.Bar", {"bar.proto": PLAIN_BAR.replace("}", "string venue = 4; }")})
    start = framed(registry, PLAIN_BAR, "PROTOBUF", b"\0")
    assert await read(registry, start + newer(**BAR, venue="ARCA").SerializeToString()) == READ
    assert await read(registry, message(start + newer(**BAR | {"symbol": ""}).SerializeToString(), b"SPY")) == READ
    other = message_class("market.Bar", {"bar.proto": PLAIN_BAR.replace("double", "string")})
    (reason,) = await read(registry, start + other(**BAR | {"close": "100.1"}).SerializeToString())
    assert reason == "does not match schema 1: close was written as another type"


async def test_json_schema_with_a_reference(registry):
    registry.client.register_schema("price", Schema('{"type": "number", "minimum": 0}', "JSON"))
    text = json.dumps({"title": "Bar", "type": "object", "properties": {"close": {"$ref": "price.json"}}})
    schema = Schema(text, "JSON", [SchemaReference("price.json", "price", 1)])
    value = serialized(JSONSerializer(schema, registry.client), BAR)
    assert await read(registry, value) == READ
    (reason,) = await read(registry, value.replace(b"100.1", b"-1"))
    assert reason.startswith("does not match schema 2: close: -1 is less than")


async def test_a_json_schema_cannot_have_a_url_or_a_file_read(registry, tmp_path):
    (file := tmp_path / "price.json").write_text("{}")
    for target in (f"{registry.url}/elsewhere", file.as_uri()):
        (reason,) = await read(registry, framed(registry, json.dumps({"$ref": target}), "JSON", b"{}"))
        assert "not among the schema's references" in reason
    assert "/elsewhere" not in registry.asked


@pytest.mark.parametrize(
    ("text", "kind", "reason"),
    [
        ("{", "AVRO", "cannot be used"),
        (avro_schema("Node", next=["null", "Node"]), "AVRO", "it is recursive"),
        ('{"type": "array", "items": "null"}', "AVRO", "items take no bytes"),
        ("message {", "PROTOBUF", "Expected message name"),
        ("<xs:schema/>", "XSD", "its type is XSD"),
        (" " * 2**22, "AVRO", "over 4 MiB"),
    ],
    ids=range(6),
)
async def test_a_schema_that_cannot_be_used_spoils_only_its_own_messages(registry, text, kind, reason):
    good = serialized(AvroSerializer(registry.client, avro_bar()), BAR)
    *found, refusal = await read(registry, framed(registry, text, kind, b"\2"), good)
    assert (found, reason in refusal) == (READ, True)


async def test_what_is_wrong_with_a_message_is_said(registry):
    good = serialized(AvroSerializer(registry.client, avro_bar()), BAR)
    assert await read(registry, good + b"!") == ["does not match schema 1: 1 byte(s) are left over"]
    assert (await read(registry, good[:-1]))[0].startswith("does not match schema 1")
    assert "at most 4 MiB" in (await read(registry, good + bytes(2**22)))[0]
    assert await read(registry, b"\0\0\0\0\x09!") == ["schema 9 cannot be used: the registry has no schemas/ids/9"]
    assert "start the workers with --schema-registry" in (await read(None, good))[0]


async def test_damaged_bytes_give_a_record_or_a_reason_and_never_an_exception(registry):
    made, draws = message_class("market.Bar", {"bar.proto": PLAIN_BAR}), random.Random(0)
    rich = avro_bar(time=logical("long", "timestamp-millis"), more={"type": "map", "values": ["null", "bytes"]})
    whole = [
        serialized(AvroSerializer(registry.client, rich), BAR | {"more": {"a": b"b"}}),
        serialized(ProtobufSerializer(made, registry.client), made(**BAR)),
        serialized(JSONSerializer('{"title": "Bar", "type": "object"}', registry.client), BAR),
    ]
    damaged = []
    for value in whole * 1000:
        start = draws.randrange(5, len(value))
        damaged.append(value[:start] + draws.randbytes(draws.randrange(12)) + value[start + draws.randrange(3) :])
    messages = [SimpleNamespace(**vars(message(value)) | {"offset": offset}) for offset, value in enumerate(damaged)]
    found = await read(registry, *messages)
    assert len(found) == len(damaged)
    assert {type(each) for each in found} == {tuple, str}


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        ((503, b""), "answered 503"),
        ((503, b" " * 2**23), "answered 503"),
        ((429, b""), "answered 429"),
        ((403, {"error_code": 40301}), "check --schema-registry-user"),
        ((404, {"error_code": 404}), "check the path"),
        ((200, b"<html>Sign in</html>"), "check the path"),
    ],
    ids=range(6),
)
async def test_only_a_registrys_own_word_says_that_it_lacks_a_schema(registry, failure, said):
    (schema_id,) = framing.schema_ids(message(framed(registry, avro_bar())))
    client, registry.failure = Registry(broker_of(registry)), failure
    with pytest.raises(Unavailable, match=said):
        await client.decoders([schema_id])
    registry.failure = None
    decoders = await client.decoders([schema_id])
    registry.failure = failure
    assert callable(decoders[schema_id])
    assert await client.decoders([schema_id]) == decoders


async def test_a_registry_that_is_not_there_is_unavailable():
    with pytest.raises(Unavailable, match="is unavailable"):
        await Registry(Broker("unused:1", schema_registry=f"http://127.0.0.1:{free_port()}")).decoders([(1, "")])


async def test_one_number_is_another_schema_in_another_context():
    def of(name):
        return avro_schema("Price", **{name: "int"})

    inner = [{"name": "market.Price", "subject": "price", "version": 1}]
    schemas = {
        "/schemas/ids/1?subject=bars-value": {
            "schema": '"market.Price"',
            "references": inner,
            "subject": ":.eu:bars-value",
        },
        "/subjects/:.eu:price/versions/1?": {"schema": of("euros")},
        "/schemas/ids/1?": {"schema": of("dollars")},
    }

    def reply(request):
        found = schemas.get(unquote(request.path).removesuffix("deleted=true").removesuffix("&"))
        return (200, found) if found else (404, {"error_code": 40403})

    with replying(reply) as url:
        ids = [*framing.schema_ids(message(b"\0\0\0\0\1")), (1, "trades-value")]
        decoders = await Registry(Broker("unused:1", schema_registry=url)).decoders(ids)
    assert [decoders[each](b"\2") for each in ids] == [{"euros": 1}, {"dollars": 1}]


def token():
    return "a-token"


async def test_confluent_cloud_is_told_the_registrys_cluster_and_the_identity_pool():
    def reply(request):
        sent = request.headers["target-sr-cluster"], request.headers["Confluent-Identity-Pool-Id"]
        return (404, {"error_code": 40403}) if sent == ("lsrc-1", "pool-2") else (401, {})

    with replying(reply) as url:
        login = {
            "token_provider": f"{__name__}:token",
            "oauth_extension": ("logicalCluster=lkc-3", "identityPoolId=pool-2"),
        }
        broker = Broker("unused:1", schema_registry=url, schema_registry_oauth=True, **login)
        await Registry(replace(broker, schema_registry_cluster="lsrc-1")).check()
        with pytest.raises(Unavailable, match="401: check --schema-registry-cluster"):
            await Registry(broker).check()


async def test_a_registry_behind_tls_and_a_password_or_a_token(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    with stand_in(tls) as registry:
        registry.authorization = f"Basic {b64encode(b'me:secret').decode()}"
        broker = broker_of(registry, ca=ca, schema_registry_user="me", schema_registry_password="secret")
        await Registry(broker).check()
        for changes, said in [({"schema_registry_password": "hunter2"}, "answered 401"), ({"ca": None}, "CERTIFICATE")]:
            with pytest.raises(Unavailable, match=said) as failure:
                await Registry(refused := replace(broker, **changes)).check()
            assert "hunter2" not in f"{failure.value} {refused}"
        registry.authorization = "Bearer a-token"
        await Registry(
            broker_of(registry, ca=ca, token_provider=f"{__name__}:token", schema_registry_oauth=True)
        ).check()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"schema_registry": "registry:8081"}, "must be a URL"),
        ({"schema_registry": "https://me:secret@registry"}, "no user or password"),
        ({"schema_registry": "https://registry", "schema_registry_user": "me"}, "HEADSTART_SCHEMA_REGISTRY_PASSWORD"),
        ({"schema_registry": "https://registry", "schema_registry_cluster": "a b"}, "such as lsrc-123"),
        ({"schema_registry": "https://registry", "schema_registry_oauth": True}, "goes with Kafka's OAuth"),
    ],
)
def test_a_mistake_in_the_options_is_found_at_the_start(options, said):
    with pytest.raises(InvalidInput, match=said):
        Broker("unused:1", **options).check()
