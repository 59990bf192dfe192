"""Reads texts to teach on: labelled headlines, or prompts for PARSE's judge."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from headstart.ingest.files.archives import opened
from headstart.ingest.files.context import FileContext, Hints
from headstart.ingest.files.text_rows import Columns, named_rows
from headstart.ingest.recognition.stories import plain_text
from headstart.lessons.rules.history import LabelledText
from headstart.lessons.rules.label_names import LabelNames
from headstart.schemas.base import validated
from headstart.schemas.chat import ChatRequest
from headstart.schemas.records import MAX_HEADLINE_LENGTH

MAX_ROWS = 50_000
NAMES = {
    "text": (("text", "headline"), ("sentence", "title", "tweet", "news"), ("content", "body")),
    "label": (("label",), ("sentiment", "class", "category", "target", "answer")),
    "symbol": (("symbol", "ticker"),),
}
PROMPT_NAMES = {"text": (("prompt",), ("question", "text")), "system": (("system",),)}
MAX_PROMPTS, MAX_PROMPT_LENGTH = 5000, 100_000
UNLABELLED = -1


def read_texts(
    paths: Iterable[Path],
    choices: Sequence[str],
    say: Callable[[str], object],
    hints: Hints | None = None,
    names: Mapping[str, str] | None = None,
    *,
    labelled: bool = True,
) -> list[LabelledText]:
    """`names` gives the choice that a label stands for. Without `labelled`, no label is read."""
    labels, hints = LabelNames(choices, names), hints or Hints()
    rows: list[LabelledText] = []
    for name, file in (each for path in paths for each in opened(path, say)):
        context, needed = FileContext(name, hints, say), {"text", "label"} if labelled else {"text"}
        columns = Columns(NAMES, needed, context, lambda cell: labels.number(cell) is not None)
        for line, row in named_rows(file, context, columns):
            text, label = row.get("text", ""), row.get("label", "")
            if not text or (labelled and not label):
                context.skip("no label" if text else "no text", [line])
                continue
            number = labels.number(label) if labelled else UNLABELLED
            if number is None:
                raise context.refusal(f"label: {labels.unknown(label)}", line)
            if len(text) > MAX_HEADLINE_LENGTH:
                raise context.refusal(f"a text can have {MAX_HEADLINE_LENGTH} characters; is a quote left open?", line)
            if len(rows) == MAX_ROWS:
                raise context.refusal(f"a lesson can take {MAX_ROWS:,} rows", line)
            rows.append(LabelledText(" ".join(plain_text(text).split()), row.get("symbol") or hints.symbol, number))
        context.report_lines()
    return rows


def read_prompts(paths: Iterable[Path], say: Callable[[str], object]) -> list[ChatRequest]:
    """Each row is a user's message, and perhaps a system message. One that is repeated counts once."""
    found: dict[tuple[str, str], ChatRequest] = {}
    for name, file in (each for path in paths for each in opened(path, say)):
        context = FileContext(name, Hints(), say)
        for line, row in named_rows(file, context, Columns(PROMPT_NAMES, {"text"}, context)):
            system, text = row.get("system", ""), row.get("text", "")
            if not text:
                context.skip("no prompt", [line])
                continue
            if len(system + text) > MAX_PROMPT_LENGTH:
                raise context.refusal(f"a prompt can have {MAX_PROMPT_LENGTH:,} characters", line)
            messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
            found[system, text] = validated(ChatRequest, {"messages": messages}, f"{name}, line {line}")
            if len(found) > MAX_PROMPTS:
                raise context.refusal(f"a judge can take {MAX_PROMPTS:,} prompts", line)
        context.report_lines()
    return list(found.values())
