import json
import logging
import re
import unicodedata

import pytest

from headstart.alerts import messages, notify, outbox
from headstart.alerts.notify import Notifier
from headstart.alerts.webhooks import Gone, Refused
from headstart.infra.store.database import peek_table
from headstart.local.processes import free_port
from headstart.schemas.alerts import Alert
from headstart.schemas.base import validated
from headstart.schemas.config import Config
from headstart.schemas.errors import Forbidden, InvalidInput, Unavailable
from headstart.schemas.events import AlertEvent
from headstart.schemas.notify import SCHEMES
from tests.support.api import FIRES, eventually, path, serving
from tests.support.data import record
from tests.support.services import TOKEN, mocked

HOSTILE = (
    "@everyone <!channel> <@U1> <at>Bo</at> <b>AT&T</b> *up* _up_ ~up~ `up` ||up|| [see](https://evil.test/a) "
    "www.evil.test :tada: #tag $TAG /start\n# big\u202e"
)
ACTIVE = r"@\w|<[!@\w/]|://|\w\.[a-z]{2}|\]\(|\|\||:tada:|[#$/](tag|TAG|start)|\n|\u202e"


@pytest.fixture(autouse=True)
def services(monkeypatch):
    monkeypatch.setattr(outbox, "GAP_SECONDS", 0.01)
    monkeypatch.setattr(outbox, "LONGEST_PAUSE_SECONDS", 0.05)
    with mocked(monkeypatch) as services:
        yield services


def firing(headline="Acme warns on profits", symbol="ACME", **fields):
    times = {"time": "2026-03-02T14:36:00Z", "as_of": "2026-03-02T14:36:00Z"}
    story = {"time": "2026-03-02T14:33:10Z", "text": headline}
    read = {"when": 'roc(close, 5) < -2 and answer("news") == "bad"', "basis": "certified", "reason": None}
    inputs = {"roc(close, 5)": -3.100000000001, 'answer("news")': "bad"}
    named = {"id": "msg_1", "name": "bad-drop", "session": symbol, "symbol": symbol, "version": 1}
    return AlertEvent(**named | times | read | {"inputs": inputs, "headline": story} | fields)


def seen(text):
    return "".join(each for each in text if unicodedata.category(each) != "Cf")


def test_a_firing_has_a_line_for_a_person():
    assert firing(warnings=["It may be a split."]).text == (
        "ACME: bad-drop fired at 2026-03-02 14:36 UTC (certified). "
        'roc(close, 5) < -2 and answer("news") == "bad", with roc(close, 5) = -3.1, answer("news") = bad. '
        'It may be a split. Headline of 2026-03-02 14:33:10 UTC: "Acme warns on profits"'
    )


@pytest.mark.parametrize("service", SCHEMES)
async def test_each_service_takes_a_firing_and_a_feeds_text_stays_text(services, service):
    notifier = Notifier(services.urls[service])
    notifier.check_allowed([service], services.hosts)
    longest = firing("株" * 2000, "株" * 128, name="株" * 128, when="株" * 1000, inputs={"株" * 500: 1.0})
    for each in (firing(), firing(HOSTILE), longest):
        await notifier.send([each.model_dump_json()])
    plain, hostile, long = services.read[service]
    assert plain == firing().text
    assert not re.search(ACTIVE, hostile)
    assert "@everyone <!channel> <@U1> <at>Bo</at> <b>AT&T</b>" in seen(hostile)
    assert ("*up* _up_ ~up~ `up`" in hostile) == (service in ("telegram", "ntfy", "email"))
    assert long.startswith("株" * 128)


def test_ordinary_words_and_figures_are_left_as_they_are():
    text = "BRK.B: day_open * 2 < -3.5 at 14:30:15, $5 or 3/4, U.S. #1 (S&P)"
    assert messages.inert(text, markdown=True) == text


def test_a_flood_is_one_summary():
    flood = [firing(symbol=f"S{n % 50}", name="ab"[n >= 900]).model_dump_json() for n in range(1000)]
    title, body = messages.text_of(flood, markdown=True)
    named = ", ".join(f"S{n}" for n in range(12))
    assert (title, *seen(body).split("\n")[1:3]) == (
        "1,000 alerts fired",
        f"a, 900 (certified): {named} and 38 more.",
        f"b, 100 (certified): {named} and 38 more.",
    )
    assert messages.text_of(flood[:2], markdown=True).body.split("\n") == [
        firing(symbol=s, name="a").text for s in ("S0", "S1")
    ]


async def test_the_urls_that_slack_and_discord_hand_out_work_too(services):
    for url in (f"https://hooks.slack.com/services/T1/B1/{TOKEN}", f"https://discord.com/api/webhooks/123/{TOKEN}"):
        await Notifier(url).send([firing().model_dump_json()])
    assert services.read == {"slack": [firing().text], "discord": [firing().text]}


@pytest.mark.parametrize(
    "url",
    [
        "ntfy://{host}/topic",
        "ntfy://user:password@{host}/topic",
        "ntfy://{host}?to=topic&mode=private",
        "ntfys://ntfy.sh@{host}/topic",
        "workflows://{host}/flow/signature",
        "mailto://{host}?from=a@desk.test",
        "mailto://user:password@gmail.com:{port}?smtp=127.0.0.1",
    ],
)
def test_a_urls_own_host_must_be_allowed_as_a_webhooks_is(services, url):
    host = services.hosts[0]
    notifier = Notifier(url.format(host=host, port=host.partition(":")[2]))
    with pytest.raises(Forbidden, match=f"--allow-webhook {host}$"):
        notifier.check_allowed(SCHEMES, services.hosts[1:])
    with pytest.raises(Forbidden, match="--allow-notify"):
        notifier.check_allowed([], [host])
    notifier.check_allowed(SCHEMES, [host])


@pytest.mark.parametrize(
    ("url", "error"),
    [
        (f"json://127.0.0.1/{TOKEN}", "must be an Apprise URL"),
        (f"https://127.0.0.1/{TOKEN}", "must be an Apprise URL"),
        (f"slack://{TOKEN}", "no valid URL for slack"),
        (f"tgram://{TOKEN}", "no valid URL for telegram"),
        (f"tgram://123:{TOKEN}", "a URL of its own"),
        (f"tgram://123:{TOKEN}/1/2", "a URL of its own"),
        (f"slack://T1/B1/{TOKEN}?template=card.json", "only these options"),
        (f"discord://123/{TOKEN}?format=markdown", "only these options"),
        (f"ntfy://127.0.0.1/{TOKEN}?redirect=yes", "only these options"),
        (f"mailto://{TOKEN}@desk.test?+Bcc=a@desk.test", "only these options"),
        (f"mailto://{TOKEN}@desk.test?smtp=127.0.0.1/a", "no valid host"),
    ],
)
def test_a_url_that_is_refused_is_not_repeated(url, error, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InvalidInput, match=error) as refused:
        Notifier(*validated(Alert, {"when": "close > 1", "notify": [url]}).notify)
    assert TOKEN not in str(refused.value) + caplog.text


async def test_a_failure_says_why_and_no_redirect_is_followed(services):
    async def failure(url):
        with pytest.raises(Unavailable) as failed:
            await Notifier(url).send([firing().model_dump_json()])
        return type(failed.value), str(failed.value)

    plain, _, mail = services.hosts
    dead = f"127.0.0.1:{free_port()}"
    assert await failure("slack://T1/B1/revoked") == (Gone, "slack replied with status 404")
    assert await failure("tgram://123:revoked/42") == (Refused, "telegram replied with status 401")
    assert await failure(f"ntfy://{dead}/topic") == (Unavailable, f"cannot send to {dead}: Connection refused")
    assert await failure(f"mailto://{dead}?from=a@desk.test") == (
        Unavailable,
        f"cannot send to {dead}: Connection refused",
    )
    assert await failure(f"mailto://{mail}?from=nobody@desk.test") == (Refused, f"{mail} did not take the message")
    services.replies.append((307, {"Location": f"http://{plain}/"}))
    assert await failure(f"ntfy://{plain}/topic") == (Refused, f"{plain} replied with status 307")
    assert not any(services.read.values())


async def rise(api, first=0, times=1):
    await api.push("SPY", [record(first + at, 101 - 2 * (at % 2)) for at in range(2 * times)], wait=False)


async def until_delivered(api, channel, count):
    async def check():
        return (await api.ok("GET", "/v1/alerts/up"))["deliveries"][channel]["delivered"] == count

    await eventually(check)


async def test_urls_are_secrets_and_one_that_fails_holds_up_no_other(tmp_path, tiny, services, caplog, clock):
    caplog.set_level(logging.WARNING, "mail.log")
    caplog.set_level(logging.INFO)
    urls = [services.urls["slack"], services.urls["email"], f"slack://T1/B1/{TOKEN}revoked", services.urls["telegram"]]
    alert = {"when": "close > 100", "deliver_past": True}
    allowed = {"allow_notify": ("slack", "email", "telegram"), "allow_webhook": services.hosts}
    async with serving(tmp_path, tiny, **allowed) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        replies = [await api.error("PUT", "/v1/alerts/up", alert | {"notify": [services.urls["ntfy"]]})]
        assert replies[0][::2] == (403, "notify: the operator has not allowed ntfy: start with --allow-notify ntfy")
        replies += [await api.ok("PUT", "/v1/alerts/up", alert | {"notify": urls})]
        assert replies[1]["notify"] == ["slack", "email", "slack-2", "telegram"]
        # As the dashboard's form does.
        replies += [await api.ok("PUT", "/v1/alerts/up", alert | {"notify": replies[1]["notify"], "cooldown_s": 1})]
        replies += [await api.ok("POST", "/v1/alerts/up/test")]
        assert [each["reason"] for each in replies[3]["outcomes"].values()] == [
            None,
            None,
            "slack replied with status 404",
            None,
        ]
        assert seen(services.read["email"][0]) == replies[3]["text"]
        await rise(api)

        async def ended():
            return [each for each in (await api.ok("GET", "/v1/firings"))["firings"] if not each["waiting"]]

        (logged,) = await eventually(ended)
        assert [each["state"] for each in logged["outcomes"].values()] == [*["delivered"] * 3, "abandoned", "delivered"]
        assert [services.read[each][1:] for each in ("slack", "email", "telegram")] == [[logged["text"]]] * 3
        assert services.subject == "SPY: up"
        replies += [logged, await api.ok("GET", "/v1/alerts"), await api.ok("GET", path("SPY", "history"))]
        replies += [(await api.send("GET", "/metrics")).text]
        assert (await api.error("PUT", "/v1/alerts/up", alert | {"notify": ["ntfy"]}))[0] == 422
    assert "given up" in caplog.text
    assert TOKEN not in json.dumps(replies) + caplog.text


async def test_people_get_few_messages_and_history_keeps_every_firing(tmp_path, tiny, services, clock, monkeypatch):
    monkeypatch.setenv("DESK_SLACK", services.urls["slack"])
    config = Config(alerts={"up": {"when": "close > 100", "deliver_past": True, "notify_env": ["DESK_SLACK"]}})
    async with serving(tmp_path, tiny, allow_notify=("slack",), config=config) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        await rise(api, times=300)
        assert seen((await services.until_read("slack"))[0]).startswith("300 alerts fired.")
        for sent in range(1, 12):
            await rise(api, 600 + 2 * sent)
            await until_delivered(api, *(("slack", 300 + sent) if sent < 5 else ("stream", 300 + sent)))
        assert len(services.read["slack"]) == outbox.MESSAGES_IN_A_ROW
        services.replies.append((429, {"Retry-After": 1}))
        clock.seconds += outbox.MESSAGE_SECONDS + 1
        await eventually(lambda: not services.replies)
        await rise(api, 700)
        await until_delivered(api, "stream", 312)
        assert len(services.requests) == 6
        clock.seconds += notify.REFUSED_SECONDS
        await until_delivered(api, "slack", 312)
        assert seen(services.read["slack"][5]).startswith("8 alerts fired.")
        assert len((await api.ok("GET", path("SPY", "history?kind=alert")))["answers"]) == 312


async def test_an_alert_that_can_no_longer_fire_says_so_to_people(tmp_path, tiny, services):
    async with serving(tmp_path, tiny, allow_notify=("discord",)) as api:
        await api.ok("PUT", path("SPY"), FIRES)
        await api.ok("PUT", path("SPY", "standing", "week"), {"expression": "roc(close, 5)"})
        await api.ok("PUT", "/v1/alerts/up", {"when": 'value("week") > 1', "notify": [services.urls["discord"]]})
        await eventually(lambda: "up" in peek_table(tmp_path, "alert-health"))
        await api.ok("DELETE", path("SPY", "standing", "week"))
        assert (await services.until_read("discord"))[0].startswith("The alert up can no longer fire. It reads 'week'")
