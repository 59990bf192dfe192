"""News from RSS and Atom feeds."""

import io
import re
from calendar import timegm
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import feedparser
import httpx2

from headstart.ingest.connectors import base
from headstart.ingest.connectors.bars import History
from headstart.ingest.connectors.base import Held, Page, Throttled, records_of
from headstart.ingest.connectors.kinds import secrets_of
from headstart.ingest.connectors.mentions import Mentions
from headstart.ingest.recognition.stories import plain_text
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.schemas.sources import LiveSource

POLL_SECONDS = 120
LONGEST_TTL_SECONDS = 3600
# Between two requests to one host, since each symbol may have a feed there.
HOST_SECONDS = 1
MAX_BYTES = 16 * 2**20
MAX_PAGES, MAX_REDIRECTS = 10, 5
REMEMBERED = 10_000
_VALIDATORS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}

Key = tuple[str, str]
"""An entry's id and its title."""


@dataclass
class _Feed:
    url: httpx2.URL
    name: str
    """What errors call it, since its address may hold a secret."""
    due: float = 0
    conditions: dict[str, str] = field(default_factory=dict)
    sent: set[Key] = field(default_factory=set)
    times: dict[Key, float | None] | None = None
    """The time that each entry was given. None until the feed has been read."""


class Rss:
    """The connector for feeds."""

    poll_s = float(HOST_SECONDS)

    def __init__(self, source: LiveSource, _history: History) -> None:
        self._seconds = source.poll_s or POLL_SECONDS
        self._mentions = Mentions(source.symbols, source.names)
        try:
            self._feeds = [_Feed(url, f"{url.host}{url.path}") for url in map(httpx2.URL, source.urls)]
            self._feeds += map(_Feed, map(httpx2.URL, secrets_of(source)), source.urls_env)
        except httpx2.InvalidURL:
            raise InvalidInput("urls: one has a host or a port that is not valid") from None
        self._http = httpx2.Client(headers={"User-Agent": "headstart (feed reader)"}, timeout=base.TIMEOUT_SECONDS)
        self._hosts_due = defaultdict[bytes, float](float)

    def unknown(self) -> dict[str, str]:
        return {}

    def resume(self, held: Mapping[str, Held]) -> None:
        self._symbols = set(held)
        for feed in self._feeds:
            feed.conditions = {}
            feed.sent = set()

    def read(self) -> Iterator[Page]:
        """Reads the feeds that are due. One that fails does not hold up the others."""
        failure: Exception | None = None
        for feed in sorted(self._feeds, key=lambda feed: feed.due):
            if base.now() < max(feed.due, self._hosts_due[feed.url.netloc]):
                continue
            feed.due = base.now() + self._seconds
            self._hosts_due[feed.url.netloc] = base.now() + HOST_SECONDS / 2
            try:
                yield from self._stories(feed)
            except Throttled as error:
                self._hosts_due[feed.url.netloc] = base.now() + error.seconds
                failure = Unavailable(str(error))
            except (InvalidInput, Unavailable) as error:
                failure = error
        if failure:
            raise failure

    def _stories(self, feed: _Feed) -> Iterator[Page]:
        entries = self._entries(feed)
        about = self._mentions.in_address(str(feed.url))
        found = defaultdict(list)
        times = dict(feed.times or {})
        for key, entry in reversed(entries.items()):
            # With no date, a story is as old as its first sight. That says nothing of those that were there already.
            dated = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
            unknown = None if feed.times is None else base.now()
            time = times[key] = times.pop(key, min(timegm(dated), base.now()) if dated else unknown)
            if key not in feed.sent and time is not None:
                named = self._mentions.in_story(key[1], plain_text(entry.get("summary", "")), _tags_of(entry))
                for symbol in (about | named) & self._symbols:
                    found[symbol].append({"time": time, "text": key[1], "id": key[0]})
        feed.times = dict(list(times.items())[-max(REMEMBERED, len(entries)) :])
        feed.sent = (feed.sent | entries.keys()) & feed.times.keys()
        return (Page(symbol, records_of(symbol, stories)) for symbol, stories in found.items())

    def _entries(self, feed: _Feed) -> dict[Key, Any]:
        """Goes back through a feed's pages, if it has any, as far as an entry that was sent."""
        entries: dict[Key, Any] = {}
        url, conditions = feed.url, None
        for _ in range(MAX_PAGES):
            response, body = self._get(feed, url, feed.conditions if conditions is None else {})
            if response.status_code == 304:
                return {}
            # Given bytes or text, feedparser would try them as a file's name or a URL.
            parsed = feedparser.parse(io.BytesIO(body), response_headers=dict(response.headers))
            if not parsed.get("version"):
                raise (InvalidInput if body else Unavailable)(f"{feed.name} gives no RSS or Atom feed")
            if conditions is None:
                conditions = {
                    ask: response.headers[name] for name, ask in _VALIDATORS.items() if name in response.headers
                }
                if (ttl := parsed.feed.get("ttl", "")).isdecimal():
                    feed.due = max(feed.due, base.now() + min(float(ttl) * 60, LONGEST_TTL_SECONDS))
            page = {_key_of(each): each for each in parsed.entries}
            entries |= {key: entry for key, entry in page.items() if key[1]}
            older = [
                url.join(link.get("href", "")) for link in parsed.feed.get("links", ()) if link.get("rel") == "next"
            ]
            if not older or not _same_site(feed.url, url := older[0]) or not feed.sent.isdisjoint(page):
                break
        feed.conditions = conditions or {}
        return entries

    def _get(self, feed: _Feed, url: httpx2.URL, conditions: Mapping[str, str]) -> tuple[httpx2.Response, bytes]:
        """Follows redirects. Only the site that the user named is asked, wherever it points."""
        try:
            for _ in range(MAX_REDIRECTS):
                with self._http.stream("GET", url, headers=conditions) as response:
                    if not response.next_request:
                        return response, _body(feed, response)
                if not _same_site(feed.url, url := response.next_request.url):
                    raise InvalidInput(f"{feed.name} has moved to {url.host}: give its new address")
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise Unavailable(f"cannot read {feed.name} ({type(error).__name__})") from None
        raise InvalidInput(f"{feed.name} redirects more than {MAX_REDIRECTS} times")


def _body(feed: _Feed, response: httpx2.Response) -> bytes:
    status = response.status_code
    body = bytearray()
    deadline = base.now() + 6 * base.TIMEOUT_SECONDS
    if status == 429 or (status == 503 and "Retry-After" in response.headers):
        raise Throttled(feed.name, response.headers)
    if status >= 400:
        raise (InvalidInput if status < 500 else Unavailable)(f"{feed.name} replies {status} {response.reason_phrase}")
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_BYTES or base.now() > deadline:
            raise InvalidInput(f"{feed.name} is over {MAX_BYTES >> 20} MiB, or takes over a minute")
    return bytes(body)


def _same_site(one: httpx2.URL, other: httpx2.URL) -> bool:
    same_host = one.host.removeprefix("www.") == other.host.removeprefix("www.")
    return same_host and one.port == other.port and other.scheme in (one.scheme, "https")


def _key_of(entry: Any) -> Key:
    return entry.get("id") or entry.get("link", ""), plain_text(entry.get("title", "")).strip()


def _tags_of(entry: Any) -> list[tuple[str, str]]:
    """Gives an entry's categories, and its elements of symbols, each with the name of its scheme or element."""
    tags = [(tag.get("scheme") or "", tag.get("term") or "") for tag in entry.get("tags", ())]
    tags += [(name, value) for name, value in entry.items() if re.search("(ticker|symbol)s?$", name)]
    return [(scheme, tag) for scheme, tag in tags if isinstance(tag, str)]
