"""OAUTHBEARER, and logins that expire, on a real broker."""

import asyncio
import json
import time
from base64 import b64encode, urlsafe_b64encode
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiokafka.errors import KafkaConnectionError

from headstart.infra.kafka import oauth
from headstart.infra.kafka.broker import Broker
from headstart.ingest.kafka.consumer import Consumer
from headstart.ingest.kafka.producer import KafkaMessage, producer
from headstart.local.processes import free_port
from headstart.schemas.errors import InvalidInput, Unavailable
from tests.ingest.kafka.test_consumer import holding, subscribe
from tests.support.api import serving
from tests.support.data import record
from tests.support.registry import replying
from tests.support.servers import create_topics, kafka_broker

LIFE_SECONDS = 3
SECURITY = "org.apache.kafka.common.security"


def jwt(seconds, scope="bars"):
    """The broker's default validator takes a token with no signature, and checks its times and its scope."""
    parts = {"alg": "none"}, {"sub": "reader", "scope": scope, "iat": time.time() - 1, "exp": time.time() + seconds}
    return "".join(urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") + "." for each in parts)


def as_msks_signer():
    return jwt(60), 1000 * (time.time() + 60)


def of_another_scope():
    return jwt(60, "news")


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A broker that ends every login after `LIFE_SECONDS`. Gives its open address, and the one that asks for SASL."""
    folder, plain, sasl = tmp_path_factory.mktemp("oauth"), free_port(), free_port()
    listeners = f"PLAINTEXT://127.0.0.1:{plain},SASL_PLAINTEXT://127.0.0.1:{sasl}"
    (config := folder / "more.properties").write_text(
        f"listeners={listeners},CONTROLLER://{{controller}}\nadvertised.listeners={listeners}\n"
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT\n"
        f"sasl.enabled.mechanisms=OAUTHBEARER,PLAIN\nconnections.max.reauth.ms={1000 * LIFE_SECONDS}\n"
        f"listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config={SECURITY}.oauthbearer.OAuthBearerLoginModule "
        'required unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="bars";\n'
        f"listener.name.sasl_plaintext.plain.sasl.jaas.config={SECURITY}.plain.PlainLoginModule "
        'required user_reader="secret";\n'
    )
    with kafka_broker(folder, sasl, config) as address:
        yield f"127.0.0.1:{plain}", address


@pytest.fixture
def endpoint():
    """An OAuth server."""
    endpoint = SimpleNamespace(issued=0)

    def reply(request):
        if request.headers["Authorization"] != f"Basic {b64encode(b'reader:secret').decode()}":
            return 401, {"error": "invalid_client"}
        assert request.body == "grant_type=client_credentials&scope=bars"
        endpoint.issued += 1
        return 200, {"access_token": jwt(LIFE_SECONDS), "expires_in": LIFE_SECONDS}

    with replying(reply) as endpoint.url:
        yield endpoint


def bar_message(minute):
    return KafkaMessage(b"SPY", json.dumps(record(minute)).encode())


@pytest.mark.parametrize("mechanism", ["OAUTHBEARER", "PLAIN"])
async def test_logins_expire_and_the_consumer_neither_restarts_nor_rejoins(
    tmp_path, tiny, guarded, endpoint, topic, monkeypatch, mechanism
):
    calls = []
    for name in ("run", "on_partitions_assigned"):
        method = getattr(Consumer, name)
        monkeypatch.setattr(Consumer, name, lambda *given, it=method: calls.append(it.__name__) or it(*given))
    broker = Broker(guarded[1], user="reader", password="secret")
    if mechanism == "OAUTHBEARER":
        broker = replace(broker, oauth_url=endpoint.url, oauth_scope="bars", oauth_extension=("logicalCluster=a",))
    await create_topics(guarded[0], {topic: 1})
    async with serving(tmp_path, tiny, kafka=broker) as api, producer(broker, topic) as send:
        await subscribe(api, topic)
        await send([bar_message(0)])
        await holding(api, "SPY", 1)
        calls.clear()
        for minute in range(1, 7):
            await asyncio.sleep(LIFE_SECONDS / 2)
            await send([bar_message(minute)])
            await holding(api, "SPY", minute + 1)
        assert calls == []
    assert endpoint.issued >= 3 or mechanism == "PLAIN"


async def test_a_token_provider_is_plugged_in_and_a_refusal_is_explained(guarded, endpoint, topic, caplog):
    async def send(**options):
        async with producer(Broker(guarded[1], **options), topic) as sending:
            await sending([bar_message(0)])

    await send(token_provider=f"{__name__}:as_msks_signer")
    with pytest.raises(Unavailable, match=r"the broker refused the OAuth token: .*insufficient_scope"):
        await send(token_provider=f"{__name__}:of_another_scope")
    with pytest.raises(Unavailable, match=f"no OAuth token: .*{endpoint.url} answered 401"):
        await send(oauth_url=endpoint.url, user="reader", password="hunter2")
    assert "hunter2" not in caplog.text


async def test_a_token_is_renewed_before_it_expires_and_outlasts_its_providers_failure(monkeypatch):
    clock, given = SimpleNamespace(now=0), [("first", 100_000), ("second", 200_000)]
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: clock.now))
    tokens = oauth.Tokens(lambda: given.pop(0), {})
    assert await asyncio.gather(*(tokens.token() for _ in range(5))) == ["first"] * 5
    for clock.now, token in [(79, "first"), (81, "second"), (199, "second")]:
        assert await tokens.token() == token
    clock.now = 200
    with pytest.raises(KafkaConnectionError, match="no OAuth token: IndexError"):
        await tokens.token()
    given.append("third\n")
    assert (await tokens.token(), tokens.failure) == ("third", None)


async def test_a_token_that_the_broker_refuses_is_soon_replaced(monkeypatch):
    clock, given = SimpleNamespace(now=0), [("revoked", 3_600_000), ("second", 3_600_000)]
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: clock.now))
    await (tokens := oauth.Tokens(lambda: given.pop(0), {})).token()
    for clock.now, token in [(0, "revoked"), (9, "revoked"), (10, "second")]:
        with pytest.raises(KafkaConnectionError, match="invalid_token"):
            tokens.check_reply(b'{"status": "invalid_token"}')
        assert await tokens.token() == token


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"sasl": "OAUTHBEARER"}, "goes with one of"),
        ({"sasl": "PLAIN", "token_provider": "time:time"}, "goes with one of"),
        ({"oauth_url": "https://login/token"}, "needs --kafka-user"),
        ({"token_provider": "absent:token"}, "on Python's path"),
        ({"token_provider": "math:pi"}, "is no function"),
        ({"token_provider": "time:time", "oauth_extension": ("cluster",)}, "NAME=VALUE"),
    ],
)
def test_a_mistake_in_the_options_is_found_at_the_start(options, said):
    with pytest.raises(InvalidInput, match=said):
        Broker("unused:1", **options).check()
