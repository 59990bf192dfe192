"""Makes a lesson that is a head on the news model, from the rows of a file."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from headstart.engine.teaching.training import Progress
from headstart.lessons.rules import heads, scoring
from headstart.lessons.rules.certification import Trial
from headstart.lessons.rules.history import LabelledText
from headstart.lessons.rules.scoring import Taught
from headstart.lessons.rules.splits import Split
from headstart.lessons.rules.starters import not_news
from headstart.lessons.stored.states import States
from headstart.lessons.teaching.news_model import NewsModel
from headstart.schemas.base import digest
from headstart.schemas.lessons import Head
from headstart.schemas.queries import Question
from headstart.sessions.answers import gate
from headstart.sessions.prompt.headline import NO_SYMBOL

FOLDS = 5


def teach(
    news: NewsModel,
    query: Question,
    split: Split[LabelledText],
    risk: float,
    source: dict[str, Any],
    kept: States,
    progress: Progress,
) -> Taught:
    rows = [*split.trained_on, *split.certify]
    reader = news.reader(query.question or "", query.choices or (), with_symbols=any(row.symbol for row in rows))
    told = [(row.text, row.symbol or NO_SYMBOL) for row in rows] + [(e.text, e.symbol) for e in not_news(len(rows))]
    with progress("Reading", len(told), "examples") as advance:
        states = news.read(reader, told, kept, advance)
    return fitted(reader, dict(zip(rows, states, strict=False)), states[len(rows) :], split, risk, source)


def fitted(
    reader: heads.Reader,
    states: dict[LabelledText, heads.State],
    of_other_texts: Sequence[heads.State],
    split: Split[LabelledText],
    risk: float,
    source: dict[str, Any],
) -> Taught:
    """It is scored on each fifth of its training rows by a head that was fitted without them."""

    def fit(rows: Sequence[LabelledText]) -> Head:
        name = digest([(row.text, row.symbol, row.label) for row in rows])
        labels = [row.label for row in rows]
        return heads.fit([states[row] for row in rows], labels, len(reader.choices), reader.depth, name)

    def trials(head: Head, rows: Sequence[LabelledText]) -> list[Trial]:
        found = []
        for row, reading in zip(rows, heads.readings(head, [states[row] for row in rows]), strict=True):
            answer, gap, _ = gate.choose(reader.choices, reading.scores)
            found.append(Trial(answer, answer, reader.choices[row.label], gap, not reading.strange))
        return found

    head = heads.knowing_news(fit(split.trained_on), [states[row] for row in split.trained_on], of_other_texts)
    folds = [fold for fold in split.folds(FOLDS) if len({row.label for row in fold[0]}) > 1]
    held_out = [trial for train, test in folds for trial in trials(fit(train), test)]
    fields, useful = scoring.findings(
        reader.choices,
        split,
        folds,
        scoring.Trials(trials(head, split.certify), held_out, []),
        risk,
        scoring.text_of,
        about="headline",
        with_symbols="{symbol}" in reader.cue,
        head=head,
    )
    return Taught(reader.lesson(head, datetime.now(UTC), **fields, **source), {}, useful)
