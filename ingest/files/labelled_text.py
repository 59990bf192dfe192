"""Reads labelled texts to teach on: headlines, or drafts for PARSE's judge."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from headstart.ingest.files.archives import opened
from headstart.ingest.files.context import FileContext, Hints
from headstart.ingest.files.text_rows import Columns, named_rows
from headstart.lessons.rules.history import LabelledDraft, LabelledText
from headstart.lessons.rules.label_names import LabelNames
from headstart.schemas.records import MAX_HEADLINE_LENGTH

MAX_ROWS = 50_000
NAMES = {
    "text": (("text", "headline"), ("sentence", "title", "tweet", "news"), ("content", "body")),
    "label": (("label",), ("sentiment", "class", "category", "target", "answer")),
    "symbol": (("symbol", "ticker"),),
}
DRAFT_NAMES = {name: ((name,),) for name in ("question", "draft", "label")}
MAX_DRAFT_LENGTH = 16_000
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
            rows.append(LabelledText(" ".join(text.split()), row.get("symbol") or hints.symbol, number))
        context.report_lines()
    return rows


def read_drafts(paths: Iterable[Path], choices: Sequence[str], say: Callable[[str], object]) -> list[LabelledText]:
    """Each row is a question, the start of an answer to it, and whether that is right so far."""
    rows: list[LabelledText] = []
    for name, file in (each for path in paths for each in opened(path, say)):
        context = FileContext(name, Hints(), say)
        for line, row in named_rows(file, context, Columns(DRAFT_NAMES, set(DRAFT_NAMES), context)):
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
