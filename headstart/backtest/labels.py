"""Scores standing queries against a user's labels, beside baselines."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from headstart.backtest.cautions import CERTIFIED_WRONG
from headstart.backtest.run import Run
from headstart.backtest.setup import Setup
from headstart.ingest.files.context import Hints
from headstart.ingest.files.history import history_of
from headstart.ingest.files.labelled_text import read_texts
from headstart.ingest.files.labels import read_labels
from headstart.ingest.files.table import Table
from headstart.lessons.rules.certification import Rate
from headstart.lessons.rules.history import LabelledText
from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import About
from headstart.schemas.records import EVERY_SYMBOL, Headline
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.series import time_of

if TYPE_CHECKING:
    from headstart.backtest.model import Answerer

# The untaught model's baseline takes a pass of its own for each, so it is scored on only so many.
MAX_UNTAUGHT = 200

T = TypeVar("T")
Key = tuple[str, str | datetime]
"""A symbol, and a headline's text or a bar's time."""


class Case(NamedTuple):
    run: Run
    subject: Headline | datetime
    result: Result
    label: str

    @property
    def time(self) -> datetime:
        return self.subject.time if isinstance(self.subject, Headline) else self.subject


@dataclass
class Labels:
    """A file labels each standing query that it fits, by its kind and its choices."""

    by_name: dict[str, Mapping[Key, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path, setup: Setup, table: Table, hints: Hints, say: Callable[[str], object]) -> Self:
        bars, headlines = history_of(table, setup.profile)
        say = cache(say)

        @cache
        def labels_for(about: About, choices: tuple[str, ...]) -> dict[Key, str]:
            if about == "headline":
                return _of_headlines(path, choices, headlines, say)
            labeller = read_labels(path, choices, bars, hints, say)
            numbered = ((bar, labeller([bar])) for bar in bars)
            return {(bar.symbol or "", bar.time): choices[number] for bar, number in numbered if number is not None}

        found, refusals = cls(), {}
        for name, choices in setup.choices.items():
            try:
                found.by_name |= {name: labels_for(setup.standing[name].about, choices)} if choices else {}
            except InvalidInput as error:
                refusals[name] = f"For {name!r}: {error}"
        if not found.by_name:
            reasons = list(refusals.values()) or ["None has choices, or is a condition."]
            raise InvalidInput("\n".join([f"{path} labels no standing query.", *reasons]))
        for refusal in refusals.values():
            say(f"Not scored. {refusal}")
        return found

    def sampled_bars(self) -> dict[str, set[datetime]]:
        """Gives by symbol the labelled bars on which the untaught model is scored."""
        found = defaultdict(set)
        for labels in self.by_name.values():
            for symbol, time in _spread([(symbol, time) for symbol, time in labels if isinstance(time, datetime)]):
                found[symbol].add(time)
        return found

    def scores(self, setup: Setup, runs: Sequence[Run], answerer: "Answerer | None") -> dict[str, dict[str, Rate]]:
        return {name: _scores(name, self._cases(name, runs), setup.choices[name], answerer) for name in self.by_name}

    def _cases(self, name: str, runs: Sequence[Run]) -> list[Case]:
        """Gives the labelled answers, oldest first. A bar's is the one just after it, or after its last correction."""
        labels, found = self.by_name[name], dict[Key, Case]()
        for run in runs:
            of_headlines = run.state.standing[name].about == "headline"
            moments = zip(run.as_of, run.headlines, run.by_headline, run.answers[name], strict=True)
            for as_of, headline, by_headline, result in moments:
                if by_headline != of_headlines or result.basis == "no_data":
                    continue
                subject = headline if headline and by_headline else time_of(as_of)
                key = run.symbol, _plain(subject.text) if isinstance(subject, Headline) else subject
                if label := labels.get(key, labels.get((EVERY_SYMBOL, key[1]))):
                    found[key] = Case(run, subject, result, label)
        return sorted(found.values(), key=lambda case: case.time)


def _scores(name: str, cases: Sequence[Case], choices: Sequence[str], answerer: "Answerer | None") -> dict[str, Rate]:
    certified = [case for case in cases if case.result.basis == "certified"]
    found = {"right": _right(cases)}
    found |= {f"right on {each}": _right([case for case in cases if case.label == each]) for each in choices}
    if any(case.result.basis != "computed" for case in cases):
        found["certified (coverage)"] = Rate(len(certified), len(cases))
        found[CERTIFIED_WRONG] = Rate(len(certified) - _right(certified).count, len(certified))
    commonest = max(Counter(case.label for case in cases).values(), default=0)
    found["baseline: the commonest label"] = Rate(commonest, len(cases))
    return found | dict(_baselines(name, cases, choices, answerer) if cases else ())


def _baselines(
    name: str, cases: Sequence[Case], choices: Sequence[str], answerer: "Answerer | None"
) -> Iterator[tuple[str, Rate]]:
    run = cases[0].run
    query = run.state.standing[name]
    if query.about == "window":
        ordered = sorted(cases, key=lambda case: case.run.symbol)
        same = [one.label == two.label for one, two in pairwise(ordered) if one.run is two.run]
        yield "baseline: the label before", Rate(sum(same), len(same))
    elif len({case.label for case in cases[: len(cases) // 2]}) > 1:
        yield "baseline: word counts, fitted on the first half", _word_counts(cases, len(cases) // 2, choices)
    if answerer and name not in run.formulas.steps and answerer.interpreter.source(run.state, query):
        untaught, right = answerer.untaught(), []
        asked = cases if query.about == "headline" else [case for case in cases if case.subject in case.run.kept]
        for case in _spread(asked):
            if isinstance(case.subject, Headline):
                (answer,) = untaught.about_headlines(case.run.state, query, [case.subject])
            else:
                answer = untaught.about_window(case.run.kept[case.subject], query)
            right.append(answer.answer == case.label)
        yield "baseline: the untaught model", Rate(sum(right), len(right))


def _word_counts(cases: Sequence[Case], half: int, choices: Sequence[str]) -> Rate:
    from headstart.lessons.rules.scoring import word_counts

    texts = [
        LabelledText(case.subject.text, case.run.symbol, choices.index(case.label))
        for case in cases
        if isinstance(case.subject, Headline)
    ]
    share = word_counts(lambda each: f"{each.text} (for {each.symbol})", texts[:half], texts[half:])
    return Rate(share.count, share.of)


def _of_headlines(
    path: Path, choices: Sequence[str], headlines: Collection[Headline], say: Callable[[str], object]
) -> dict[Key, str]:
    labels: dict[Key, str] = {}
    for row in read_texts([path], choices, say):
        for symbol in re.split(r"\s*[,;|]\s*", row.symbol or EVERY_SYMBOL):
            if labels.setdefault((symbol, _plain(row.text)), choices[row.label]) != choices[row.label]:
                raise InvalidInput(f"{path} gives two labels to {row.text!r:.80}")
    symbols_of = defaultdict[str | datetime, set[str]](set)
    for headline in headlines:
        symbols_of[_plain(headline.text)].update(headline.symbols or [EVERY_SYMBOL])
    unmatched = [(symbol, text) for symbol, text in labels if not _meets(symbol, symbols_of[text])]
    if len(unmatched) == len(labels):
        raise InvalidInput(f"no label in {path} has the text and the symbol of a headline in the files")
    if unmatched:
        example = f"{unmatched[0][1]!r:.80} for {unmatched[0][0]}"
        say(f"{path}: {len(unmatched):,} of {len(labels):,} labels are for no headline in the files, such as {example}")
    return labels


def _meets(symbol: str, symbols: Collection[str]) -> bool:
    return bool(symbols) and (symbol in symbols or EVERY_SYMBOL in (symbol, *symbols))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _right(cases: Sequence[Case]) -> Rate:
    return Rate(sum(case.result.answer == case.label for case in cases), len(cases))


def _spread(items: Sequence[T]) -> Sequence[T]:
    return items[:: -(-len(items) // MAX_UNTAUGHT) or 1]
