"""Subscriptions to framed topics, on a real broker."""

import json

from aiokafka import AIOKafkaProducer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer

from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.registry.client import Registry
from tests.ingest.kafka.test_consumer import counted, holding, subscribe
from tests.ingest.kafka.test_registry_formats import PLAIN_BAR, avro_bar, avro_schema, logical
from tests.support.api import eventually, path, serving
from tests.support.data import record
from tests.support.registry import apicurio, message_class, serialized, stand_in
from tests.support.servers import create_topics

PAUSED = "headstart_kafka_paused_partitions"
NONE = {"duplicate": 0, "filtered": 0, "late": 0}


async def write(kafka, topic, partition, *values):
    async with AIOKafkaProducer(bootstrap_servers=kafka) as client:
        for value in values:
            await client.send_and_wait(topic, value, partition=partition)


async def closes(api, session_id):
    return [each["close"] for each in (await api.ok("GET", path(session_id, "window")))["bars"]]


async def warnings(api, name):
    return (await api.ok("GET", f"/v1/subscriptions/{name}/warnings"))["warnings"]


async def until_no_warning(api, name):
    async def none():
        return not await warnings(api, name)

    await eventually(none)


async def rebuilt(api, session_id):
    async def finished():
        status = await api.ok("GET", path(session_id, "rebuild"))
        return status["state"] in ("done", "failed") and status

    assert (await api.send("POST", path(session_id, "rebuild"))).status_code == 202
    return await eventually(finished)


async def test_all_three_formats_through_a_real_registry(tmp_path, tiny, kafka, topic):
    with apicurio() as url:
        client = SchemaRegistryClient({"url": url})

        def avro(schema, minute, **fields):
            settings = {"subject.name.strategy.type": "TOPIC"}
            return serialized(AvroSerializer(client, schema, conf=settings), record(minute, symbol="SPY") | fields)

        client.register_schema("venue", Schema(avro_schema("Venue", code="string"), "AVRO"))
        second = avro_bar(time=logical("long", "timestamp-millis"), venue="market.Venue")
        second = Schema(second, "AVRO", [SchemaReference("market.Venue", "venue", 1)])
        values = [avro(avro_bar(), 0), avro(second, 1, time=1000 * record(1)["time"], venue={"code": "ARCA"})]
        # Apicurio has Protobuf only as source, which Confluent's serializer for Python cannot use.
        made = message_class("market.Bar", {"bar.proto": PLAIN_BAR})
        encoded = made(**record(2, symbol="SPY")).SerializeToString()
        source = client.register_schema("protobuf-value", Schema(PLAIN_BAR, "PROTOBUF"))
        values.append(b"\0" + source.to_bytes(4) + b"\0" + encoded)
        schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Bar", "type": "object"})
        serializer = JSONSerializer(schema, client, conf={"subject.name.strategy.type": "TOPIC"})
        values.append(serialized(serializer, record(3, symbol="SPY"), "json"))
        await write(kafka, topic, 0, b"\0\0\0\x10\0unregistered", *values)
        await Registry(broker := Broker(kafka, schema_registry=url)).check()
        async with serving(tmp_path, tiny, kafka=broker) as api:
            await subscribe(api, topic)
            assert await counted(api, topic, 5) == {"applied": 4, "dead_lettered": 1} | NONE
            assert await closes(api, "SPY") == [100, 101, 102, 103]
            assert (await rebuilt(api, "SPY"))["records"] == 4


async def test_an_outage_pauses_only_a_partition_that_needs_a_new_schema_and_refuses_nothing(
    tmp_path, tiny, kafka, topic
):
    await create_topics(kafka, {topic: 2})
    with stand_in() as registry:
        old, new = (AvroSerializer(registry.client, avro_bar(close=kind)) for kind in ("long", "double"))

        async def send(partition, symbol, *versions):
            await write(kafka, topic, partition, *(serialized(by, record(at, symbol=symbol)) for by, at in versions))

        broker = Broker(kafka, schema_registry=registry.url)
        async with serving(tmp_path, tiny, kafka=broker) as api:
            await subscribe(api, topic)
            await send(0, "SPY", (old, 0))
            await holding(api, "SPY", 1)
            registry.failure = 503, b""
            await send(0, "SPY", (old, 1), (new, 2), (old, 3))
            (warning,) = await eventually(lambda: warnings(api, topic))
            assert warning == f"{topic}:0 is paused: the schema registry at {registry.url} answered 503"
            await api.until_metric(PAUSED, 1)
            await send(1, "QQQ", (old, 0))
            assert await counted(api, topic, 3) == {"applied": 3, "dead_lettered": 0} | NONE
            await api.until_metric("headstart_kafka_lag", 2)
            assert "schema registry" in (await rebuilt(api, "SPY"))["error"]
            assert await closes(api, "SPY") == [100, 101]
        # A new worker knows no schema, and starts at the message that the partition was paused at.
        async with serving(tmp_path, tiny, kafka=broker) as api:
            await api.until_metric(PAUSED, 1)
            registry.failure = None
            assert await counted(api, topic, 5) == {"applied": 5, "dead_lettered": 0} | NONE
            assert await closes(api, "SPY") == [100, 101, 102, 103]
            await api.until_metric(PAUSED, 0)
            await until_no_warning(api, topic)
