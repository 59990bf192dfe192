"""Agents' time to the first token under each kind of reuse, and the decode rate under prompt lookup."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import httpx2

from headstart.bench.agents.players import PeerPlayer, Player, Request, Streamed, stream
from headstart.bench.agents.traces import SYMBOLS, closes, trace
from headstart.bench.peers.engines import served_model
from headstart.bench.rig import CHAT, PATIENCE_SECONDS, Tables
from headstart.infra.settings import ModelSettings
from headstart.local.processes import local_server, model_flags
from headstart.schemas.chat import ChatRequest

# Each is a tenant, so that none finds another's cells.
OURS = {"no reuse": "none", "prefix reuse": "prefix", "+ envelope": "ahead", "+ warm-up": "ahead"}
BASELINE, PRODUCT, WARMED = "no reuse", "+ envelope", "+ warm-up"
DECODE_TOKENS = 128
_QUOTES = [{"symbol": symbol, "close": close} for symbol, close in zip(SYMBOLS, closes(0, len(SYMBOLS)), strict=True)]
_NOTE = (
    "Shares opened lower on Tuesday after the central bank held rates and warned that inflation would take longer to "
    "fall than it had hoped. Banks led the decline, while makers of chips rose for a third day. By noon the index had "
    "won back half of its loss, on volume well above the month's average, and bond yields were little changed."
)
DECODE_TASKS = {
    "copy JSON": f"Repeat this JSON exactly:\n{json.dumps(_QUOTES)}",
    "copy prose": f"Repeat this text exactly:\n{_NOTE}",
    "free prose": "Explain to a beginner why stock prices move.",
}


@contextmanager
def contenders(model: ModelSettings) -> Iterator[dict[str, httpx2.Client]]:
    with ExitStack() as stack:
        config = Path(folder := stack.enter_context(tempfile.TemporaryDirectory()), "headstart.toml")
        tenants = {name: f"tenant-{number}" for number, name in enumerate(OURS)}
        config.write_text(
            "".join(f'[[keys]]\nkey = "{t}"\ntenant = "{t}"\nscopes = ["read"]\n' for t in tenants.values())
        )
        server = stack.enter_context(
            local_server(["serve", "--data-dir", folder, "--config", config, *model_flags(model)])
        )
        yield {name: stack.enter_context(_http(server.url, key)) for name, key in tenants.items()}


def first_tokens(
    ours: Mapping[str, httpx2.Client], peers: Mapping[str, str], lengths: Sequence[int], advance: Callable[[], object]
) -> Tables:
    with ExitStack() as stack:
        own = {name: Player(http, OURS[name], warms_up=name == WARMED) for name, http in ours.items()}
        players: dict[str, Player | PeerPlayer] = dict(own)
        for name, url in peers.items():
            ids = _token_ids(ours[BASELINE].get("/v1/models").json()["data"][0]["id"])
            http = stack.enter_context(_http(url.rstrip("/").removesuffix("/v1")))
            players[name] = PeerPlayer(http, served_model(str(http.base_url)), own[BASELINE], ids)
        played: dict[int, dict[str, list[Streamed]]] = defaultdict(lambda: defaultdict(list))
        for seed, length in enumerate(lengths):
            for player in players.values():
                player.begin(trace(seed, length))
            # Turn by turn, so that the machine's speed drifts alike for all.
            for number in range(length):
                for name, player in players.items():
                    played[length][name].append(player.play(number))
                    advance()
    return {f"Time to the first token, {length} turns": _rows(turns) for length, turns in played.items()}


def decoding(http: httpx2.Client, rounds: int) -> Tables:
    rows = []
    for task, text in DECODE_TASKS.items():
        request = {"messages": [{"role": "user", "content": text}], "max_tokens": DECODE_TOKENS}
        pairs = [
            [stream(http, CHAT, request | {"headstart": {"prompt_lookup": lookup}}) for lookup in (False, True)]
            for _ in range(rounds)
        ]
        guessed = pairs[0][1].usage["completion_tokens_details"]
        rows.append(
            {
                "task": task,
                "tokens": pairs[0][0].usage["completion_tokens"],
                "tokens/s without": median(_rate(off) for off, _ in pairs),
                "with": median(_rate(on) for _, on in pairs),
                "ratio": median(_rate(on) / _rate(off) for off, on in pairs),
                "drafts accepted": guessed["accepted_prediction_tokens"],
                "rejected": guessed["rejected_prediction_tokens"],
                "same text": all(off.message == on.message for off, on in pairs),
            }
        )
    return {"Decoding with prompt lookup": rows}


def _rate(reply: Streamed) -> float:
    return max(1, int(reply.usage["completion_tokens"]) - 1) * 1000 / (reply.total_ms - reply.first_ms)


def _rows(played: Mapping[str, Sequence[Streamed]]) -> list[dict[str, object]]:
    """The last ratio compares each turn with the same turn of the product as it comes."""
    baseline, product = median(turn.first_ms for turn in played[BASELINE]), played[PRODUCT]
    return [
        {
            "engine": name,
            "turns": len(turns),
            "p50 ms": (p50 := median(turn.first_ms for turn in turns)),
            "faster than no reuse": baseline / p50,
            f"time over '{PRODUCT}'": median(a.first_ms / b.first_ms for a, b in zip(turns, product, strict=True)),
            "p50 tokens computed": median(turn.computed for turn in turns),
            "longest prompt": max(turn.usage["prompt_tokens"] for turn in turns),
            "tool calls": sum(bool(turn.message["tool_calls"]) for turn in turns) if name in OURS else None,
            "same replies": all(a.message == b.message for a, b in zip(turns, product, strict=True))
            if name in OURS
            else None,
        }
        for name, turns in played.items()
    ]


def _http(url: str, key: str | None = None) -> httpx2.Client:
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx2.Client(base_url=url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False)


def _token_ids(model: str) -> Callable[[Request], list[int]]:
    import transformers

    from headstart.chat.rules.prompt import Prompter
    from headstart.engine.model.chat_template import ChatTemplate
    from headstart.engine.model.tokenizer import ChatTokenizer

    prompter = Prompter(ChatTemplate(ChatTokenizer(transformers.AutoTokenizer.from_pretrained(model))), 2**20)
    return lambda request: list(prompter.prompt(ChatRequest.model_validate(request)).tokens)
