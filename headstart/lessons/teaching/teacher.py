"""Labels examples by asking a larger model, over OpenAI's chat protocol. Replies are saved, so a run can resume."""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import orjson

from headstart.schemas.base import digest
from headstart.schemas.chat import STREAM_MODEL_PREFIX
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.sessions.prompt.wording import choice_question

AT_ONCE = 4
TRIES, RETRY_SECONDS, REPLY_SECONDS = 5, 1, 300
LONGEST_PAUSE_SECONDS = 300
_THINKING = re.compile(r"\A.*</think>", re.DOTALL)
_FILTERED = re.compile("content_filter|content_policy|ResponsibleAIPolicy|invalid_prompt|data_inspection_failed")
_RESUME = "Its replies so far are kept, so the same command takes up from there"


class Shown(NamedTuple):
    """An example as a teacher sees it."""

    text: str
    symbol: str | None
    prompt: str
    """Both, for a chat model."""


class Teacher:
    def __init__(self, url: str, model: str | None, api_key: str | None, data_dir: Path) -> None:
        self._greedy = {"temperature": 0}
        url = url.rstrip("/").removesuffix("/chat/completions")
        self._url = url if url.count("/") > 2 else f"{url}/v1"
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.model = model or self._only_model()
        self._saved = data_dir / "teacher" / f"{digest(self.model)}.jsonl"

    def label(
        self, examples: Sequence[Shown], question: str, choices: Sequence[str], advance: Callable[[], object]
    ) -> list[int | None]:
        """Gives each text's choice, or None where the reply names none of them or several."""
        prompts = [f"{each.prompt}\n\n{choice_question(question, choices)} Give only that answer." for each in examples]
        self._saved.parent.mkdir(parents=True, exist_ok=True)
        known: dict[str, str] = {}
        for line in self._saved.read_bytes().splitlines() if self._saved.exists() else ():
            with suppress(ValueError, TypeError):
                known.update([orjson.loads(line)])
        known = {key: reply for key, reply in known.items() if reply and "<think>" not in _THINKING.sub("", reply)}
        unasked = {digest(prompt): prompt for prompt in prompts if digest(prompt) not in known}
        for _ in range(len(prompts) - len(unasked)):
            advance()
        threads = ThreadPoolExecutor(AT_ONCE)
        with self._client() as http, self._saved.open("ab") as saved:
            try:
                asking = {threads.submit(self._ask, http, prompt): key for key, prompt in unasked.items()}
                for done in as_completed(asking):
                    # A reply that is not whole is not saved, so the next run asks again.
                    if reply := done.result():
                        known[asking[done]] = reply
                        # The line break comes first, in case the last run was killed in the middle of a line.
                        saved.write(b"\n" + orjson.dumps([asking[done], reply]))
                        saved.flush()
                    advance()
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
        labels = [_choice(known.get(digest(prompt), ""), choices) for prompt in prompts]
        if 2 * labels.count(None) > len(labels):
            reply = known.get(digest(prompts[labels.index(None)]), "(cut off, empty or filtered)")
            raise InvalidInput(f"most of the teacher's replies name no one choice, such as {reply!r:.100}")
        return labels

    def _client(self) -> httpx2.Client:
        return httpx2.Client(headers=self._headers, timeout=httpx2.Timeout(REPLY_SECONDS, connect=10))

    def _only_model(self) -> str:
        with self._client() as http:
            listed = self._call(http, "GET", "/models", None, lambda reply: [each["id"] for each in reply["data"]])
        # A headstart server lists its sessions too.
        if len(names := [name for name in listed if not str(name).startswith(STREAM_MODEL_PREFIX)]) != 1:
            raise InvalidInput(f"the teacher has {len(names)} models: name one with --teacher-model")
        return str(names[0])

    def _ask(self, http: httpx2.Client, prompt: str) -> str | None:
        """None if there is no whole reply: it was cut off, empty, or filtered."""
        body: dict[str, Any] = {"model": self.model, "messages": [{"role": "user", "content": prompt}]}
        greedy = self._greedy
        try:
            choice = self._call(http, "POST", "/chat/completions", body | greedy, lambda reply: reply["choices"][0])
        except _Refused as refusal:
            if greedy and "temperature" in refusal.said:
                # Reasoning models take only their own.
                self._greedy = {}
                return self._ask(http, prompt)
            if _FILTERED.search(refusal.said):
                return None
            raise
        content = (choice.get("message") or {}).get("content")
        whole = choice.get("finish_reason") not in ("length", "content_filter")
        said = _THINKING.sub("", content).strip() if whole and isinstance(content, str) else ""
        return said if said and "<think>" not in said else None

    def _call(self, http: httpx2.Client, method: str, path: str, body: object, take: Callable[[Any], Any]) -> Any:
        pause = 0.0
        for attempt in range(TRIES):
            time.sleep(pause)
            pause = RETRY_SECONDS * 2 ** (attempt + 1)
            try:
                response = http.request(method, self._url + path, json=body)
            except (httpx2.TransportError, httpx2.InvalidURL) as error:
                problem = f"cannot be reached: {error}"
                if isinstance(error, httpx2.ConnectError | httpx2.InvalidURL):
                    break
                continue
            with suppress(ValueError, LookupError, TypeError):
                return take(orjson.loads(response.content))
            problem = f"replied {response.status_code}: {response.text[:200]!r}"
            if response.status_code != 429 and response.status_code < 500:
                raise _Refused(f"the teacher {problem}. {_RESUME}", response.text)
            pause = max(pause, _retry_after(response.headers.get("Retry-After", "")))
        raise Unavailable(f"the teacher {problem}. {_RESUME}")


class _Refused(Unavailable):
    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said


def _retry_after(header: str) -> float:
    """Takes seconds, or a date."""
    with suppress(ValueError, TypeError):
        seconds = int(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
        return min(max(seconds, 0), LONGEST_PAUSE_SECONDS)
    return 0


def _choice(reply: str, choices: Sequence[str]) -> int | None:
    said = _THINKING.sub("", reply).casefold()
    if "<think>" in said:
        return None
    # Longest first, so that "very good" is not also "good".
    pattern = "|".join(re.escape(choice.casefold()) for choice in sorted(choices, key=len, reverse=True))
    named = set(re.findall(rf"(?<!\w)(?<!not )(?:{pattern})(?!\w)", said))
    return [choice.casefold() for choice in choices].index(named.pop()) if len(named) == 1 else None
