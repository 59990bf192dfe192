"""What real topics hold, and how they are reached, against a real broker."""

import asyncio
import json
import subprocess
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
import trustme
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from cryptography.hazmat.primitives import serialization

from headstart.infra.deploy import local_kafka
from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.consumer import Consumer
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.local.processes import free_port
from headstart.schemas.errors import Unavailable
from headstart.worker import bar_timer
from tests.ingest.kafka.test_consumer import holding, subscribe
from tests.support.api import FIRES, eventually, serving
from tests.support.data import START, record, records
from tests.support.servers import kafka_broker, require

SECOND_BARS = FIRES | {"interval_s": 1}
SCRAM = "SCRAM-SHA-256", "SCRAM-SHA-512"
SCRAM_LOGIN = "org.apache.kafka.common.security.scram.ScramLoginModule required;"


@pytest.fixture
async def fed(tmp_path, tiny, kafka):
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        yield api


async def write(kafka, topic, *values, timestamp_ms=None, **settings):
    async with AIOKafkaProducer(bootstrap_servers=kafka, **settings) as client:
        for value in values:
            await client.send_and_wait(topic, json.dumps(value).encode(), b"SPY", timestamp_ms=timestamp_ms)


def trade(second, price=1):
    return {"time": START + second, "price": price}


async def test_every_compression_codec_is_read(fed, kafka, topic):
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        await write(kafka, topic, records(50 * number, 50 * number + 50), compression_type=codec)
    await subscribe(fed, topic)
    await holding(fed, "SPY", 200)


async def test_an_aborted_transaction_is_never_seen_and_is_no_lag(fed, kafka, topic, monkeypatch):
    monkeypatch.setattr("headstart.worker.bar_timer.GRACE_SECONDS", 0)
    async with AIOKafkaProducer(bootstrap_servers=kafka, transactional_id=topic) as client:
        for value, end in ((trade(0, 5), client.commit_transaction), (trade(0, 666), client.abort_transaction)):
            await client.begin_transaction()
            await client.send_and_wait(topic, json.dumps(value).encode(), b"SPY")
            await end()
    await subscribe(fed, topic, profile=SECOND_BARS)
    await holding(fed, "SPY", 1)
    assert "first:\n5\n" in (await fed.ask(question="Why?", max_tokens=1, explain=True))["prompt"]


async def test_an_undecodable_message_goes_to_the_dead_letters_with_its_reason(fed, kafka, topic):
    await write(kafka, topic, record(0), {"time": START, "close": "x"}, {"type": "heartbeat"}, "?", record(1))
    await subscribe(fed, topic, topics=[], pattern=f"{topic}.*", dead_letters=f"{topic}.dead")
    await holding(fed, "SPY", 2)
    async with AIOKafkaConsumer(f"{topic}.dead", bootstrap_servers=kafka, auto_offset_reset="earliest") as consumer:
        letters = [await eventually(consumer.getone) for _ in range(2)]
    headers = [{name: value.decode() for name, value in letter.headers} for letter in letters]
    assert [(letter.key, json.loads(letter.value)) for letter in letters] == [(b"SPY", record(0, "x")), (b"SPY", "?")]
    assert [(each["headstart-topic"], each["headstart-offset"]) for each in headers] == [(topic, "1"), (topic, "3")]
    assert headers[0]["headstart-reason"].startswith("close: ")


async def test_dead_letters_that_cannot_be_written_stall_nothing(fed, kafka, topic):
    await subscribe(fed, topic, dead_letters="__consumer_offsets")
    for minute in range(2):
        await write(kafka, topic, "?", record(minute))
        await holding(fed, "SPY", minute + 1)


async def test_a_pattern_takes_in_topics_that_are_made_later_and_no_others(fed, kafka, topic):
    await write(kafka, f"{topic}.a.other", record(9, symbol="OTHER"))
    await subscribe(fed, topic, topics=[f"{topic}-named"], pattern=rf"{topic}\.[ab]")
    for minute, name in enumerate((f"{topic}.a", f"{topic}.b", f"{topic}-named")):
        await write(kafka, name, record(minute))
        await holding(fed, "SPY", minute + 1)
    assert len((await fed.ok("GET", "/v1/sessions"))["sessions"]) == 1


@pytest.mark.parametrize(("start", "count"), [("earliest", 3), (None, 2), ("latest", 1)])
async def test_a_subscription_starts_where_it_is_told(fed, kafka, topic, start, count):
    now = int(time.time())
    for minute, age in enumerate((600, 60)):
        await write(kafka, topic, record(minute), timestamp_ms=1000 * (now - age))
    await subscribe(fed, topic, start=start or now - 300)
    await write(kafka, topic, record(2))
    assert (await fed.until("SPY", lambda info: info["as_of"] == "2023-11-14T22:15:20Z"))["records"] == count


async def test_headlines_from_another_topic_reach_one_symbol_several_or_all(fed, kafka, topic):
    symbols = ["A", "B", "C"]
    await fed.create("UNFED")
    await write(kafka, topic, [record(minute, symbol=symbol) for minute in range(2) for symbol in symbols])
    await subscribe(fed, topic, topics=[topic, f"{topic}-news"])
    for symbol in symbols:
        await holding(fed, symbol, 2)
    news = {"one": ["A"], "several": ["A", "B"], "all": ["*"]}
    await write(
        kafka, f"{topic}-news", *({"symbols": to, "time": START + 70, "text": text} for text, to in news.items())
    )
    for symbol, texts in (("A", list(news)), ("B", ["several", "all"]), ("C", ["all"])):
        await holding(fed, symbol, 2 + len(texts))
        between = "".join(f"News: {text}\n" for text in texts)
        answer = await fed.ask(symbol, question="Why?", max_tokens=1, explain=True)
        assert f"\n100\n{between}101\n" in answer["prompt"]
    assert (await fed.session("UNFED"))["records"] == 6


async def test_an_open_bar_survives_a_restart_and_the_timer_waits_for_zero_lag(
    tmp_path, tiny, kafka, topic, monkeypatch
):
    monkeypatch.setattr("headstart.worker.bar_timer.GRACE_SECONDS", 1000)
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await write(kafka, topic, trade(0.1, 5))
        await subscribe(api, topic, profile=SECOND_BARS)
        await api.until("SPY", lambda info: info["open_bar"])
    await write(kafka, topic, trade(0.2, 7))
    monkeypatch.setattr("headstart.worker.bar_timer.GRACE_SECONDS", 0)
    lagging, commit = asyncio.Event(), Consumer._commit

    async def held_up(*given):
        await lagging.wait()
        await commit(*given)

    looks, caught_up = [], bar_timer._caught_up
    monkeypatch.setattr(bar_timer, "_caught_up", lambda *given: looks.append(None) or caught_up(*given))
    monkeypatch.setattr(Consumer, "_commit", held_up)
    async with serving(tmp_path, tiny, kafka=kafka) as api:
        await eventually(lambda: len(looks) > 4)
        assert ((info := await api.session())["records"], info["version"], info["open_bar"]["close"]) == (0, 1, 5)
        lagging.set()
        assert ((info := await holding(api, "SPY", 1))["version"], info["open_bar"]) == (2, None)
        assert "first:\n7\n" in (await api.ask(question="Why?", max_tokens=1, explain=True))["prompt"]


def format_with_scram_users(folder, port, config):
    """SCRAM's passwords are in the broker's own log, and not in its settings."""
    require("java", "default-jre-headless")
    require("mvn", "maven")
    java = ["java", *local_kafka.JAVA_OPTIONS, "-cp", local_kafka.fetch_jars() / "*"]
    users = [f"--add-scram={each}=[name=salted,password=secret-{each}]" for each in SCRAM]
    settings = "--cluster-id", "A" * 21 + "w", "--config", local_kafka.configure(folder, port, config)
    subprocess.run([*java, "kafka.tools.StorageTool", "format", *settings, *users], check=True)


@asynccontextmanager
async def guarded_kafka(folder):
    """A broker with one listener for SASL over TLS, and one that asks for a client's certificate."""
    authority, plain, sasl, mutual = trustme.CA(), free_port(), free_port(), free_port()
    authority.cert_pem.write_to_path(ca := folder / "ca.pem")
    identity = authority.issue_cert("127.0.0.1")
    identity.private_key_and_cert_chain_pem.write_to_path(cert := folder / "identity.pem")
    key = serialization.load_pem_private_key(identity.private_key_pem.bytes(), None)
    as_java_wants = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (keystore := folder / "keystore.pem").write_bytes(as_java_wants + identity.cert_chain_pems[0].bytes())
    listeners = f"PLAINTEXT://127.0.0.1:{plain},SASL_SSL://127.0.0.1:{sasl},SSL://127.0.0.1:{mutual}"
    login = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_reader="secret";'
    (config := folder / "more.properties").write_text(
        f"listeners={listeners},CONTROLLER://{{controller}}\nadvertised.listeners={listeners}\n"
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT\n"
        f"ssl.keystore.type=PEM\nssl.keystore.location={keystore}\nssl.truststore.type=PEM\nssl.truststore.location={ca}\n"
        f"ssl.client.auth=required\nsasl.enabled.mechanisms=PLAIN,{','.join(SCRAM)}\n"
        f"listener.name.sasl_ssl.plain.sasl.jaas.config={login}\n"
        + "".join(f"listener.name.sasl_ssl.{each.lower()}.sasl.jaas.config={SCRAM_LOGIN}\n" for each in SCRAM)
    )
    await asyncio.to_thread(format_with_scram_users, folder, sasl, config)
    with kafka_broker(folder, sasl, config):
        yield (
            Broker(f"127.0.0.1:{sasl}", ca=ca, user="reader", password="secret"),
            Broker(f"127.0.0.1:{mutual}", ca=ca, cert=cert),
        )


async def test_tls_and_sasl(tmp_path, tiny, caplog):
    async def send(broker, minute):
        async with producer(broker, "bars") as sending:
            await sending([KafkaMessage(b"SPY", json.dumps(record(minute)).encode())])

    async with guarded_kafka(tmp_path) as (with_login, with_certificate):
        scram = [replace(with_login, sasl=each, user="salted", password=f"secret-{each}") for each in SCRAM]
        for minute, broker in enumerate([with_login, with_certificate, *scram]):
            await send(broker, minute)
        async with serving(tmp_path, tiny, kafka=scram[-1]) as api:
            await subscribe(api, "bars")
            await holding(api, "SPY", 4)
        refused = (
            replace(with_login, password="hunter2"),
            *(replace(each, password="hunter2") for each in scram),
            replace(with_login, ca=None, tls=True),
            replace(with_certificate, cert=None),
        )
        for broker in refused:
            with pytest.raises(Unavailable, match="cannot write") as failure:
                await send(broker, 2)
            assert "hunter2" not in f"{failure.value} {broker} {caplog.text}"
