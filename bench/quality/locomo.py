"""LoCoMo: questions about long conversations, answered with recalled notes and scored by token F1."""

import random
import re
import string
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

from headstart.bench.intervals import mean_of
from headstart.bench.rig import Rig, Tables
from headstart.schemas.errors import InvalidInput
from headstart.schemas.notes import NewNote

MAX_TOKENS = 16
UNANSWERABLE = 5
AS_TEXT = "as text"
PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True)
class Conversation:
    notes: list[NewNote]
    """The data set's own observations: one fact each, dated by its session."""
    questions: list[tuple[str, str]]


def read(path: Path) -> list[Conversation]:
    try:
        return list(map(_conversation, orjson.loads(path.read_bytes())))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InvalidInput(f"{path} is not LoCoMo's locomo10.json: {error!r:.100}") from None


def _conversation(given: dict[str, Any]) -> Conversation:
    notes = []
    for name, speakers in given["observation"].items():
        written = given["conversation"][name.replace("observation", "date_time")]
        time = datetime.strptime(written, "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        notes += [NewNote(text=fact, time=time) for facts in speakers.values() for fact, *_ in facts]
    asked = [(each["question"], str(each["answer"])) for each in given["qa"] if each["category"] != UNANSWERABLE]
    return Conversation(notes, asked)


def token_f1(answer: str, expected: str) -> float:
    """As SQuAD's: case, punctuation and articles do not count."""
    given, wanted = (
        re.sub(r"\b(a|an|the)\b", " ", each.lower().translate(PUNCTUATION)).split() for each in (answer, expected)
    )
    shared = (Counter(given) & Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted)) if shared else 0


def load(rig: Rig, notes: list[NewNote]) -> list[str]:
    """Returns once the worker has encoded them."""
    ids = rig.client.add_notes(notes)
    rig.chat("Ready?", max_tokens=1, recall=1)
    rig.settle(seconds=2)
    return ids


def measure(
    rig: Rig, conversations: list[Conversation], questions: int, recall: int, advance: Callable[[], object]
) -> Tables:
    """Asks so many questions about each conversation, with only its notes stored."""
    ways: dict[str, dict[str, Any]] = {
        "no notes": {},
        AS_TEXT: {"recall": recall, "recall_as": "text"},
        "injected": {"recall": recall, "recall_as": "kv"},
    }
    scores: dict[str, list[float]] = {name: [] for name in ways}
    for conversation in conversations:
        ids, asked = load(rig, conversation.notes), conversation.questions
        for question, expected in random.Random(0).sample(asked, min(questions, len(asked))):
            for name, way in ways.items():
                extras = {"recall_as": way.get("recall_as"), "prefill": "Short answer:"}
                reply = rig.chat(
                    f"\nAnswer in a few words: {question}",
                    max_tokens=MAX_TOKENS,
                    stop=["\n"],
                    recall=way.get("recall"),
                    headstart=extras,
                )
                scores[name].append(100 * token_f1(reply["choices"][0]["message"]["content"], expected))
            advance()
        for note_id in set(ids):
            rig.client.delete_note(note_id)

    def over(name: str, base: str) -> str:
        return mean_of([own - other for own, other in zip(scores[name], scores[base], strict=True)])

    rows = [
        {"notes": name, "F1": mean_of(own), "over text": over(name, AS_TEXT), "over none": over(name, "no notes")}
        for name, own in scores.items()
    ]
    return {f"{len(scores[AS_TEXT])} questions, with {recall} notes each and 95% intervals": rows}
