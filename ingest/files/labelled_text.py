"""Reads labelled texts to teach on: headlines, or drafts for PARSE's judge."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from headstart.ingest.files.archives import opened
from headstart.ingest.files.context import FileContext, Hints
from headstart.ingest.files.text_rows import named_rows
from headstart.lessons.rules.history import LabelledDraft, LabelledText
from headstart.schemas.records import MAX_HEADLINE_LENGTH

MAX_ROWS = 50_000
NAMES = {"text": "text", "headline": "text", "label": "label", "symbol": "symbol", "ticker": "symbol"}
DRAFT_NAMES = {name: name for name in ("question", "draft", "label")}
MAX_DRAFT_LENGTH = 16_000
UNLABELLED = -1


def read_texts(
    paths: Iterable[Path], choices: Sequence[str], say: Callable[[str], object], *, labelled: bool = True
) -> list[LabelledText]:
    """A label is matched to the choices exactly, or else whatever its case. Without `labelled`, none is read."""
    numbers = {choice.casefold(): n for n, choice in enumerate(choices)} | {each: n for n, each in enumerate(choices)}
    rows: list[LabelledText] = []
    for name, file in (each for path in paths for each in opened(path, say)):
        context = FileContext(name, Hints(), say)
        for line, row in named_rows(file, context, NAMES, {"text", "label"} if labelled else {"text"}):
            text, label = row.get("text", ""), row.get("label", "")
            if not text or (labelled and not label):
                context.skip("no label" if text else "no text", [line])
                continue
            number = numbers.get(label, numbers.get(label.casefold())) if labelled else UNLABELLED
            if number is None:
                raise context.refusal(f"label: {label!r:.40} is not one of {', '.join(choices)}", line)
            if len(text) > MAX_HEADLINE_LENGTH:
                raise context.refusal(f"a text can have {MAX_HEADLINE_LENGTH} characters; is a quote left open?", line)
            if len(rows) == MAX_ROWS:
                raise context.refusal(f"a lesson can take {MAX_ROWS:,} rows", line)
            rows.append(LabelledText(" ".join(text.split()), row.get("symbol") or None, number))
        context.report_lines()
    return rows


def read_drafts(paths: Iterable[Path], choices: Sequence[str], say: Callable[[str], object]) -> list[LabelledText]:
    """Each row is a question, the start of an answer to it, and whether that is right so far."""
    rows: list[LabelledText] = []
    for name, file in (each for path in paths for each in opened(path, say)):
        context = FileContext(name, Hints(), say)
        for line, row in named_rows(file, context, DRAFT_NAMES, set(DRAFT_NAMES)):
            question, draft, label = (row.get(field, "") for field in DRAFT_NAMES)
            if not (question and draft and label):
                context.skip("an empty cell", [line])
                continue
            if label.casefold() not in choices:
                raise context.refusal(f"label: {label!r:.40} is not one of {', '.join(choices)}", line)
            if len(question + draft) > MAX_DRAFT_LENGTH:
                raise context.refusal(f"a question and its draft can have {MAX_DRAFT_LENGTH} characters", line)
            if len(rows) == MAX_ROWS:
                raise context.refusal(f"a lesson can take {MAX_ROWS:,} rows", line)
            rows.append(LabelledDraft(question, None, choices.index(label.casefold()), draft))
        context.report_lines()
    return rows
