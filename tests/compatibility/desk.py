"""What a desk does before an upgrade, with all that came after 712ff09: expressions, judgements, alerts and notes."""

from tests.compatibility.scenario import DAILY, DAY, GAINED, PROFILE, bars, day, trade
from tests.support.api import eventually, path

NEWS = {"question": "Is this good or bad news?", "choices": ["good", "bad"], "about": "headline"}
UNTAUGHT = {"question": "Is it about profits?", "choices": ["yes", "no"], "about": "headline"}
LONG_CLOSES = [100 + number * 37 % 101 / 4 for number in range(260)]
# ACME's closes, from day 0. The last two come while the webhook is down.
CLOSES = 45, 52, 46, 38, 47, 53
COOLDOWN_DAYS, DIP_DAY = 10, 3
ALERTS = {
    "high": {"when": "close > 50"},
    "dip": {"when": "close < 40", "cooldown_s": COOLDOWN_DAYS * DAY},
    "bad-news": {"when": 'answer("news") == "bad"'},
    "resting": {"when": "close > 46", "paused": True},
}
NOTES = {
    "results": {"text": "Acme reports on Fridays.", "symbols": ["ACME"], "time": "2023-11-01"},
    "rates": {"text": "Rates rose by 0.25 points, said the café's owner."},
    "other": {"text": "This is only about the index.", "symbols": ["SPY"]},
}


def headline(number, sign):
    """The lesson takes a plus for good news, and a minus for bad."""
    return {"time": day(number) + 60, "text": f"Sales {sign}{number}%, profits {sign}9%"}


async def use(api, tenant, receiver):
    """Returns the webhooks' secrets, by the URL's path."""
    await api.ok("PUT", path("LONG"), PROFILE)
    await api.ok("PUT", path("LONG", "standing", "mean"), {"expression": "sma(close, 200)"})
    await api.push("LONG", bars(LONG_CLOSES))

    # Its bars wait for late trades, so two are open.
    await api.ok("PUT", path("ETH/USD"), DAILY | {"lateness_s": DAY})
    await api.push("ETH/USD", [trade(number, second, 20 + number + second) for number in range(4) for second in (1, 5)])

    for caller in (api, tenant):
        await caller.ok("PUT", path("ACME"), PROFILE)
    for name, query in {"news": NEWS, "profits": UNTAUGHT, "gained": GAINED}.items():
        await api.ok("PUT", path("ACME", "standing", name), query)
    secrets = {f"/{name}": await _add_alert(api, name, f"http://{receiver.host}/{name}") for name in ALERTS}
    secrets["/tenant"] = await _add_alert(tenant, "high", f"http://{receiver.host}/tenant")
    await _fire(api, tenant, receiver)

    for number, sign in ((2, "-"), (3, "+")):
        await give_feedback(api, headline(number, sign), "bad")
    version = (await api.session("ACME"))["version"]
    await api.ok("POST", path("ACME", "feedback"), {"name": "gained", "version": version, "label": "yes"})

    for name, note in NOTES.items():
        await api.ok("PUT", f"/v1/notes/{name}", note)
    await tenant.ok("PUT", "/v1/notes/results", {"text": "This one is the tenant's own."})
    return secrets


async def give_feedback(api, about, label):
    version = (await api.session("ACME"))["version"]
    await api.ok(
        "POST", path("ACME", "feedback"), {"name": "news", "version": version, "label": label, "headline": about}
    )


async def _add_alert(api, name, webhook):
    alert = ALERTS[name] | {"sessions": ["ACME"], "webhook": webhook}
    # The records are old, and releases after 2bafed6 post old news only if told to.
    if "deliver_past" in (await api.send("GET", "/openapi.json")).text:
        alert["deliver_past"] = True
    return (await api.ok("PUT", f"/v1/alerts/{name}", alert))["secret"]


async def _fire(api, tenant, receiver):
    """`high`, `bad-news` and `dip` fire and are delivered. The first two fire again, stay true and wait."""
    records = bars(CLOSES)
    for record in [*records[:2], headline(1, "+"), records[2], headline(2, "-"), records[3], headline(3, "+")]:
        await api.push("ACME", [record])
    await _until_waiting(api, [[]] * 3)
    receiver.stop()
    for record in [records[4], headline(4, "-"), records[5]]:
        await api.push("ACME", [record])
    await tenant.push("ACME", bars([49, 51]))
    await _until_waiting(api, [["webhook"]] * 2 + [[]] * 3)
    await _until_waiting(tenant, [["webhook"]])


async def _until_waiting(api, channels):
    async def waiting():
        firings = (await api.ok("GET", "/v1/firings"))["firings"]
        return [each["waiting"] for each in firings if each["session"] == "ACME"] == channels

    await eventually(waiting)
