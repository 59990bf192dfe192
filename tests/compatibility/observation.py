"""All that a tenant can see of its stored state through the public API, less what depends on timing."""

from urllib.parse import quote

from tests.compatibility.scenario import GAINED
from tests.support.api import path


async def observe(api):
    seen = {"subscriptions": []}
    for name in await _listed(api, "/v1/subscriptions", "name"):
        seen["subscriptions"].append(subscription := await api.ok("GET", f"/v1/subscriptions/{quote(name)}"))
        subscription["standing"] = {name: _plain(query) for name, query in subscription["standing"].items()}
        seen[f"{name} counts"] = await api.ok("GET", f"/v1/subscriptions/{quote(name)}/counts")
    seen["sessions"] = await _listed(api, "/v1/sessions", "id")
    for session in seen["sessions"]:
        seen |= {f"{session} {part}": value for part, value in (await _of_session(api, session)).items()}
    for part in ("alerts", "firings", "notes"):
        seen[part] = (await api.ok("GET", f"/v1/{part}"))[part]
    for alert in seen["alerts"]:
        del alert["deliveries"]
    if seen["notes"]:
        seen["notes"].sort(key=lambda note: note["id"])
        seen["recalled"] = await api.ask("ACME", question="Any news?", choices=["yes", "no"], recall=3)
        del seen["recalled"]["path"]
    return seen | await api.ok("GET", "/v1/lessons")


async def history(api, session, **wanted):
    page = await api.ok("GET", path(session, "history"), params=wanted)
    assert page["next"] is None
    return page["answers"]


async def _of_session(api, session):
    seen = {"info": await api.ready(session)}
    del seen["info"]["usage"]
    for part in ("window", "bars"):
        seen[part] = await api.ok("GET", path(session, part))
    standing = [await api.ok("GET", path(session, "standing", name)) for name in seen["info"]["standing"]]
    seen["standing"] = {"standing": list(map(_plain, standing))}
    for name, query in {"trend": {}, "explained": {"explain": True}, "choice": GAINED}.items():
        seen[name] = answer = await api.ask(session, **query)
        answer["fast"] = answer.pop("path") == "fast"
        answer.pop("top_logits", None)
    # Every start publishes the current answers again.
    seen["history"] = [entry for entry in await history(api, session) if entry.get("cause") != "restart"]
    return seen


async def _listed(api, route, field):
    return [each[field] for each in (await api.ok("GET", route))[route.rpartition("/")[2]]]


def _plain(query):
    """2bafed6 repeated an expression's text in `question`."""
    return query | {"question": None} if query.get("expression") else query
