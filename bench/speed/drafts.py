"""A draft model's speed and accuracy on GSM8K's word problems, lossless and by PARSE."""

import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from headstart.bench.intervals import mean_of, ratio_of
from headstart.bench.rig import Rig, Tables
from headstart.lessons.rules.certification import Rate
from headstart.schemas.base import validated

MAX_TOKENS = 256
INSTRUCTION = "\nWork it out step by step, briefly, and end with the answer."
LARGE, LOSSLESS = "the large model alone", "lossless drafts"
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


class Problem(BaseModel):
    question: str
    answer: str = Field(pattern=r"#### -?[\d,]+")


@dataclass(frozen=True)
class Attempt:
    text: str
    right: bool
    seconds: float
    tokens: int
    drafted: int
    kept: int


def sample_of(path: Path, count: int) -> list[Problem]:
    lines = [(number, line) for number, line in enumerate(path.read_bytes().splitlines(), 1) if line.strip()]
    random.Random(0).shuffle(lines)
    return [validated(Problem, line, f"{path}, line {number}") for number, line in lines[:count]]


def last_number(text: str) -> float | None:
    found = NUMBER.findall(text.replace(",", ""))
    return float(found[-1]) if found else None


def measure(
    rig: Rig, problems: Sequence[Problem], thresholds: Sequence[float], advance: Callable[[], object]
) -> Tables:
    """Every way takes its turn on each problem, in a changing order, and reuses nothing of the others' work."""
    ways: dict[str, dict[str, Any]] = {LARGE: {"draft": "none"}, LOSSLESS: {}}
    ways |= {f"PARSE at {each:g}": {"draft": "parse", "draft_threshold": each} for each in thresholds}
    attempts: dict[str, list[Attempt]] = {name: [] for name in ways}
    for number, problem in enumerate(problems):
        for name in random.Random(number).sample(list(ways), len(ways)):
            attempts[name].append(_attempt(rig, problem, ways[name]))
        advance()
    return {f"{len(problems)} problems, with 95% intervals": [_row(*way, attempts[LARGE]) for way in attempts.items()]}


def _attempt(rig: Rig, problem: Problem, way: dict[str, Any]) -> Attempt:
    started = time.perf_counter()
    reply = rig.chat(problem.question + INSTRUCTION, max_tokens=MAX_TOKENS, headstart={"reuse": "none", **way})
    seconds, text, usage = time.perf_counter() - started, reply["choices"][0]["message"]["content"], reply["usage"]
    checked = usage["completion_tokens_details"]
    kept = checked["accepted_prediction_tokens"]
    drafted = kept + checked["rejected_prediction_tokens"]
    if whole := reply.get("headstart", {}).get("draft"):
        drafted, kept = whole["drafted_tokens"], whole["kept_tokens"]
    right = last_number(text) == last_number(problem.answer)
    return Attempt(text, right, seconds, usage["completion_tokens"], drafted, kept)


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
