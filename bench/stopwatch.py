"""Times queries over HTTP, with a client light enough not to drown a sub-millisecond reply."""

import http.client
import time
from collections import defaultdict
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np

from headstart.client import path_of
from headstart.schemas.answers import Answer
from headstart.schemas.errors import ErrorReply, HeadstartError
from headstart.schemas.queries import Query


@dataclass(frozen=True)
class Latency:
    samples: int
    p50_ms: float
    p99_ms: float


class Stopwatch:
    def __init__(self, url: str) -> None:
        address = urlsplit(url)
        kind = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        self._connection = kind(address.netloc)
        self._milliseconds: dict[str, list[float]] = defaultdict(list)

    def ask(self, session_id: str, query: Query) -> tuple[Answer, float]:
        """The answer, and the milliseconds from sending the request to having read the reply."""
        path, body = (
            path_of("sessions", session_id, "query"),
            query.model_dump_json(exclude_defaults=True).encode(),
        )
        started = time.perf_counter()
        self._connection.request("POST", path, body)
        response = self._connection.getresponse()
        content = response.read()
        milliseconds = (time.perf_counter() - started) * 1000
        if response.status != http.HTTPStatus.OK:
            raise HeadstartError.from_reply(ErrorReply.model_validate_json(content))
        return Answer.model_validate_json(content), milliseconds

    def record(self, name: str, milliseconds: float) -> None:
        self._milliseconds[name].append(milliseconds)

    def latencies(self) -> dict[str, Latency]:
        return {
            name: Latency(len(samples), *map(float, np.percentile(samples, [50, 99])))
            for name, samples in self._milliseconds.items()
        }

    def close(self) -> None:
        self._connection.close()
