"""The services that an alert can notify, and how their URLs are told apart. Such a URL is a secret."""

import re
from collections import Counter
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, Field

MAX_NOTIFY_URLS = 10
MAX_URL_LENGTH = 2000

SCHEMES = {
    "slack": ("slack",),
    "discord": ("discord",),
    "telegram": ("tgram", "telegram"),
    "teams": ("workflows", "workflow"),
    "ntfy": ("ntfy", "ntfys"),
    "email": ("mailto", "mailtos"),
}
"""Apprise's, by service."""
SERVICE_NAMED = {name: service for service, schemes in SCHEMES.items() for name in (service, *schemes)}
OWN_HOSTS = {
    "slack": r"hooks\.slack(-gov)?\.com",
    "discord": r"discord(app)?\.com",
    "teams": r"[a-z0-9.-]+\.(logic\.azure\.(com|us|cn)|api\.powerplatform\.com)",
    "ntfy": r"ntfy\.sh",
}
"""The hosts of the https URLs that the services hand out, which Apprise takes too."""
CHANNEL = rf"({'|'.join(SCHEMES)})(-[0-9]+)?"
"""A URL's channel is named for its service. An alert's second URL of one service is `slack-2`, and so on."""


def service_of(url: str) -> str | None:
    """Finds the service of a URL, or of a channel's name."""
    if named := re.fullmatch(CHANNEL, url):
        return named[1]
    scheme, _, rest = url.lower().partition("://")
    if scheme == "https":
        return next((service for service, host in OWN_HOSTS.items() if re.match(f"{host}(:443)?/", rest)), None)
    return next((service for service, schemes in SCHEMES.items() if rest and scheme in schemes), None)


def is_url(given: str) -> bool:
    return "://" in given


@lru_cache(4096)
def channels_of(urls: tuple[str, ...]) -> tuple[str, ...]:
    seen = Counter[str]()
    names = []
    for service in map(str, map(service_of, urls)):
        seen[service] += 1
        names.append(service if seen[service] == 1 else f"{service}-{seen[service]}")
    return tuple(names)


def _check(url: str) -> str:
    """Errors never repeat the URL."""
    if not url.isprintable() or not service_of(url):
        known = ", ".join(f"{schemes[0]}://" for schemes in SCHEMES.values())
        raise ValueError(f"must be an Apprise URL of Slack, Discord, Telegram, Teams, ntfy or email: {known}")
    return url


NotifyUrl = Annotated[str, Field(max_length=MAX_URL_LENGTH), AfterValidator(_check)]
