"""Labels examples by asking a larger model, over OpenAI's chat protocol. Replies are saved, so a run can resume."""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx2
import orjson

from headstart.schemas.base import digest
from headstart.schemas.chat import STREAM_MODEL_PREFIX
from headstart.schemas.errors import InvalidInput, Unavailable
from headstart.sessions.prompt.wording import choice_question

AT_ONCE = 4
TRIES, RETRY_SECONDS, REPLY_SECONDS = 5, 1, 300
_THINKING = re.compile(r"\A.*</think>", re.DOTALL)


class Teacher:
    def __init__(self, url: str, model: str | None, api_key: str | None, data_dir: Path) -> None:
        if not url.startswith(("http://", "https://")):
            raise InvalidInput("--teacher must be a URL, such as http://127.0.0.1:8080/v1")
        url = url.rstrip("/").removesuffix("/chat/completions")
        self._url = url if url.count("/") > 2 else f"{url}/v1"
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self.model = model or self._only_model()
        self._saved = data_dir / "teacher" / f"{digest(self.model)}.jsonl"

    def label(
        self, texts: Sequence[str], question: str, choices: Sequence[str], advance: Callable[[], object]
    ) -> list[int | None]:
        """Gives each text's choice, or None where the reply names none of them or several."""
        prompts = [f"{text}\n\n{choice_question(question, choices)} Give only that answer." for text in texts]
        self._saved.parent.mkdir(parents=True, exist_ok=True)
        known: dict[str, str] = {}
        for line in self._saved.read_bytes().splitlines() if self._saved.exists() else ():
            with suppress(ValueError, TypeError):
                known.update([orjson.loads(line)])
        unasked = {digest(prompt): prompt for prompt in prompts if digest(prompt) not in known}
        for _ in range(len(prompts) - len(unasked)):
            advance()
        threads = ThreadPoolExecutor(AT_ONCE)
        with self._client() as http, self._saved.open("ab") as saved:
            try:
                asking = {threads.submit(self._ask, http, prompt): key for key, prompt in unasked.items()}
                for done in as_completed(asking):
                    known[asking[done]] = done.result()
                    # The line break comes first, in case the last run was killed in the middle of a line.
                    saved.write(b"\n" + orjson.dumps([asking[done], done.result()]))
                    saved.flush()
                    advance()
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
        labels = [_choice(known[digest(prompt)], choices) for prompt in prompts]
        if 2 * labels.count(None) > len(labels):
            reply = known[digest(prompts[labels.index(None)])]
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

    def _ask(self, http: httpx2.Client, prompt: str) -> str:
        body = {"model": self.model, "messages": [{"role": "user", "content": prompt}], "temperature": 0}
        return str(
            self._call(
                http, "POST", "/chat/completions", body, lambda reply: reply["choices"][0]["message"]["content"] or ""
            )
        )

    def _call(self, http: httpx2.Client, method: str, path: str, body: object, take: Callable[[Any], Any]) -> Any:
        for attempt in range(TRIES):
            time.sleep(RETRY_SECONDS * 2**attempt if attempt else 0)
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
                break
        raise Unavailable(
            f"the teacher {problem}. Its replies so far are kept, so the same command takes up from there"
        )


def _choice(reply: str, choices: Sequence[str]) -> int | None:
    said = _THINKING.sub("", reply).casefold()
    # Longest first, so that "very good" is not also "good".
    pattern = "|".join(re.escape(choice.casefold()) for choice in sorted(choices, key=len, reverse=True))
    named = set(re.findall(rf"(?<!\w)(?<!not )(?:{pattern})(?!\w)", said))
    return [choice.casefold() for choice in choices].index(named.pop()) if len(named) == 1 else None
