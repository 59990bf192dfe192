"""A draft model's speed and accuracy, lossless and by PARSE, on short passages or on GSM8K's word problems."""

import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from headstart.bench import Tables
from headstart.bench.intervals import mean_of, ratio_of
from headstart.bench.rig import Rig
from headstart.lessons.rules.certification import Rate
from headstart.schemas.base import validated

INSTRUCTION = "\nWork it out step by step, briefly, and end with the answer."
LARGE, SMALL = "the large model alone", "the small model alone"
WAYS = {LARGE: "none", "lossless drafts": "lossless", "PARSE": "parse", SMALL: "none"}
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
FIRMS = "Acme Borealis Cobalt Dynamo Everest Fulcrum Granite Helios Juniper Keystone Lumen Meridian Nimbus Orion"
CITIES = "Oslo Lisbon Denver Osaka Dublin Madrid Toronto Zurich Boston Vienna Seattle Sydney Munich Prague"
SENTENCES = (
    "{} is based in {} and was founded in {}.",
    "{0} was founded in {2}, and has its offices in {1}.",
    "{0}, a firm from {1}, opened in {2}.",
    "Since {2}, {0} has been doing business from {1}.",
)
REQUEST = "Give a JSON object about {}, with the keys name, location and founded."


@dataclass(frozen=True)
class Passage:
    """Two sentences about two invented firms, and a request for the facts about one of them."""

    prompt: str
    facts: frozenset[str]
    rivals: frozenset[str]
    """The other firm's facts."""

    def is_right(self, reply: str) -> bool:
        words = set(re.findall(r"\w+", reply))
        return self.facts <= words and self.rivals.isdisjoint(words)


class Problem(BaseModel):
    """One of GSM8K's."""

    question: str
    answer: str = Field(pattern=r"#### -?[\d,]+")

    @property
    def prompt(self) -> str:
        return self.question + INSTRUCTION

    def is_right(self, reply: str) -> bool:
        return last_number(reply) == last_number(self.answer)


@dataclass(frozen=True)
class Attempt:
    text: str
    right: bool
    seconds: float
    tokens: int
    drafted: int
    kept: int


def passage(seed: str) -> Passage:
    draws = random.Random(seed)
    years = [str(year) for year in range(1950, 2020)]
    asked, rival = zip(*(draws.sample(each, 2) for each in (FIRMS.split(), CITIES.split(), years)), strict=True)
    sentences = [draws.choice(SENTENCES).format(*facts) for facts in draws.sample([asked, rival], 2)]
    return Passage(f"{' '.join(sentences)}\n\n{REQUEST.format(asked[0])}", frozenset(asked), frozenset(rival))


def sample_of(gsm8k: Path | None, count: int) -> Sequence[Problem | Passage]:
    """Gives different problems. A longer sample starts with a shorter one."""
    if not gsm8k:
        drawn = {each.prompt: each for each in (passage(str(number)) for number in range(2 * count))}
        return list(drawn.values())[:count]
    lines = [(number, line) for number, line in enumerate(gsm8k.read_bytes().splitlines(), 1) if line.strip()]
    random.Random(0).shuffle(lines)
    return [validated(Problem, line, f"{gsm8k}, line {number}") for number, line in lines[:count]]


def last_number(text: str) -> float | None:
    found = NUMBER.findall(text.replace(",", ""))
    return float(found[-1]) if found else None


def measure(
    pair: Rig, small: Rig, problems: Sequence[Problem | Passage], max_tokens: int, advance: Callable[[], object]
) -> Tables:
    """Every way takes its turn on each problem, in a changing order, and reuses nothing of the others' work."""
    attempts: dict[str, list[Attempt]] = {name: [] for name in WAYS}
    for number, problem in enumerate(problems):
        for name in random.Random(number).sample(list(WAYS), len(WAYS)):
            attempts[name].append(_attempt(small if name == SMALL else pair, problem, WAYS[name], max_tokens))
            if WAYS[name] == "parse":
                pair.settle()  # or its audit would be counted against the next way
        advance()
    return {f"{len(problems)} problems, with 95% intervals": [_row(*way, attempts[LARGE]) for way in attempts.items()]}


def _attempt(rig: Rig, problem: Problem | Passage, draft: str, max_tokens: int) -> Attempt:
    request = {"messages": [{"role": "user", "content": problem.prompt}], "temperature": 0, "max_tokens": max_tokens}
    started = time.perf_counter()
    reply = rig.call("POST", "/v1/chat/completions", request | {"headstart": {"reuse": "none", "draft": draft}})
    seconds = time.perf_counter() - started
    text, usage = reply["choices"][0]["message"]["content"], reply["usage"]
    checked = usage["completion_tokens_details"]
    kept = checked["accepted_prediction_tokens"]
    drafted = kept + checked["rejected_prediction_tokens"]
    if whole := reply.get("headstart", {}).get("draft"):
        drafted, kept = whole["drafted_tokens"], whole["kept_tokens"]
    return Attempt(text, problem.is_right(text), seconds, usage["completion_tokens"], drafted, kept)


def _row(name: str, attempts: list[Attempt], large: list[Attempt]) -> dict[str, Any]:
    pairs = list(zip(attempts, large, strict=True))
    return {
        "way": name,
        "right": str(Rate(sum(each.right for each in attempts), len(attempts))),
        "points over the large": mean_of([100 * (each.right - base.right) for each, base in pairs]),
        "speed": ratio_of([each.seconds for each in large], [each.seconds for each in attempts]),
        "s a reply": sum(each.seconds for each in attempts) / len(attempts),
        "tokens": sum(each.tokens for each in attempts),
        "drafted": sum(each.drafted for each in attempts),
        "kept": sum(each.kept for each in attempts),
        "same text": sum(each.text == base.text for each, base in pairs),
    }
