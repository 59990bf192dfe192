"""A server's log: one line for each entry, as text or JSON, with no secret in it."""

import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

log = logging.getLogger(__name__)

LogFormat = Literal["text", "json"]
HIDDEN = "[hidden]"


class Formatter(logging.Formatter):
    def __init__(self, log_format: LogFormat, secrets: Iterable[str]) -> None:
        super().__init__()
        # We log none ourselves. A library's error might.
        self._json = log_format == "json"
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = self._hide(record.getMessage())
        trace = self._hide(self.formatException(record.exc_info)) if record.exc_info else None
        if self._json:
            entry = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            entry |= {name: getattr(record, name) for name in ("tenant", "session") if hasattr(record, name)}
            # Unlike orjson, this escapes every character that could end a line, and takes half of a surrogate pair.
            return json.dumps(entry | ({"exception": trace} if trace else {}))
        # Indented, so that no line of it can pass for an entry.
        lines = [f"{time} {record.levelname} {message}", *(f"  {line}" for line in (trace or "").split("\n") if line)]
        return "\n".join(map(_printable, lines))

    def _hide(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def configure(log_format: LogFormat, secrets: Iterable[str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(log_format, secrets))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("headstart").setLevel(logging.INFO)


@lru_cache(1024)
def warn_once(message: str) -> None:
    log.warning("%s", message)
