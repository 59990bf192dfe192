"""What a person reads in a chat or a mail: firings' own lines, or one summary of a flood. None of it is markup."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from headstart.schemas.events import AlertEvent

# Discord takes 2,000 characters, and the others more.
MOST_BYTES = 1900
LINES_A_MESSAGE = 5
ALERTS_NAMED, SYMBOLS_NAMED = 5, 12
TITLE_LENGTH = 100

# It shows as nothing, and no service finds a mention or a link across it.
_BREAK = "\u200b"
_ACTIVE = re.compile(
    r"""
      (?<=[@<])(?=\S)                       # @everyone, <!channel>, <at>
    | (?<=(?<!\w)[\#$/])(?=[^\W\d])         # Telegram's #tag, $TAG and /command
    | (?<=:)(?=//|\w*[^\W\d]\w*:)           # https://, :emoji:
    | (?<=\w\.)(?=[^\W\d]{2}|\d+\.\d)       # example.com, 10.0.0.1
    | (?<=\])(?=\() | (?<=\|)(?=\|)         # [text](link), ||spoiler||
    | ^(?=[^\w\n]|\d+\.)                    # headings, quotes and lists
    """,
    re.VERBOSE | re.MULTILINE,
)
# The services that read Markdown agree on no escape, so its marks become characters that look like them.
_MARK = re.compile(r"[`~]|(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])")
_LOOKS_LIKE = {"`": "\u02cb", "~": "\u223c", "*": "\u2217", "_": "\u02cd"}


class Text(NamedTuple):
    title: str
    body: str


def text_of(bodies: Sequence[str], *, markdown: bool) -> Text:
    """Takes the JSON of some firings, or of one notice. `markdown` says whether the service would read its marks."""
    events = [orjson.loads(body) for body in bodies]
    first = events[0]
    title = f"{len(events):,} alerts fired" if events[1:] else f"{first.get('symbol', 'headstart')}: {first['name']}"
    lines = [each.get("text") or AlertEvent.model_validate(each).text for each in events[:LINES_A_MESSAGE]]
    body = inert("\n".join(lines), markdown=markdown)
    if len(events) > LINES_A_MESSAGE or (events[1:] and len(body.encode()) > MOST_BYTES):
        body = inert(_summary(events), markdown=markdown)
    if len(body.encode()) > MOST_BYTES:
        body = body.encode()[:MOST_BYTES].decode(errors="ignore") + "…"
    return Text(inert(title[:TITLE_LENGTH], markdown=False), body)


def inert(text: str, *, markdown: bool) -> str:
    """Gives text that reads the same, and of which no mention, link or formatting is made."""
    if markdown:
        text = _MARK.sub(lambda mark: _LOOKS_LIKE[mark[0]], text)
    return _ACTIVE.sub(_BREAK, text)


def _summary(events: Sequence[dict[str, str]]) -> str:
    by_alert = defaultdict[str, list[dict[str, str]]](list)
    for event in events:
        by_alert[event["name"]].append(event)
    lines = [f"{len(events):,} alerts fired. Each is in its symbol's history."]
    for name, firings in sorted(by_alert.items(), key=lambda pair: -len(pair[1]))[:ALERTS_NAMED]:
        symbols = list(dict.fromkeys(each["symbol"] for each in firings))
        more = f" and {len(symbols) - SYMBOLS_NAMED:,} more" if symbols[SYMBOLS_NAMED:] else ""
        bases = ", ".join(sorted({each["basis"] for each in firings}))
        warned = sum(bool(each.get("warnings")) for each in firings)
        doubt = f" {warned:,} came with a jump that may be a split or a wrong print." if warned else ""
        lines.append(f"{name}, {len(firings):,} ({bases}): {', '.join(symbols[:SYMBOLS_NAMED])}{more}.{doubt}")
    if len(by_alert) > ALERTS_NAMED:
        lines.append(f"And those of {len(by_alert) - ALERTS_NAMED:,} other alerts.")
    return "\n".join([*lines, f"The last: {AlertEvent.model_validate(events[-1]).text}"])
