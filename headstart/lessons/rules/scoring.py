"""Certifies a lesson and reports on it, from its answers to rows that did not train it. All kinds share it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from scipy.stats import binom
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from headstart.lessons.rules import certification, not_news, overlap
from headstart.lessons.rules.certification import FINE_THRESHOLDS, Trial
from headstart.lessons.rules.history import LabelledText, LabelledWindow
from headstart.lessons.rules.splits import Split
from headstart.schemas.calibration import Calibration, Certificate
from headstart.schemas.lessons import ClassScore, Head, Lesson, Mistake, Report, Share, Subject
from headstart.sessions.answers import likeness

MISTAKES_SHOWN = 8

Labelled = LabelledText | LabelledWindow


@dataclass(frozen=True)
class Taught:
    lesson: Lesson
    files: Mapping[str, bytes]
    beats_commonest_class: bool


class Trials(NamedTuple):
    certifying: Sequence[Trial]
    held_out: Sequence[Trial]
    untaught: Sequence[Trial]


def findings(
    choices: Sequence[str],
    split: Split[Any],
    folds: Sequence[tuple[Sequence[Any], Sequence[Any]]],
    trials: Trials,
    risk: float,
    text: Callable[[Any], str],
    *,
    about: Subject,
    with_symbols: bool = False,
    head: Head | None = None,
) -> tuple[dict[str, Any], bool]:
    """Gives a lesson's fields, and whether it is of use. Each fold has the rows that trained, and those held out."""
    tested, used = [row for _, test in folds for row in test], [*split.trained_on, *split.certify]
    fields: dict[str, Any] = {
        "text_sample": overlap.sample_of(each.text for each in used if isinstance(each, LabelledText)),
        "taught_until": max((each.bars[-1].time for each in used if isinstance(each, LabelledWindow)), default=None),
    }
    certifying, held_out, untaught = trials
    if about == "headline":
        told = [(row.text, row.symbol) for row in (*used, *split.report)]
        fields["likeness"] = seen = not_news.likeness_for(head, told, with_symbols=with_symbols)
        fields["trained_texts"] = overlap.fingerprints(row.text for row in split.trained_on)
        certifying, held_out = (
            [replace(one, admissible=one.admissible and likeness.is_familiar(seen, row.text)) for one, row in pairs]
            for pairs in (zip(certifying, split.certify, strict=True), zip(held_out, tested, strict=True))
        )
        for number, choice in enumerate(choices if split.certify else ()):
            examples = [(row.text, row.label == number) for row in split.trained_on]
            fields.setdefault("signs", {})[choice] = likeness.signs_of(examples, [row.text for row in split.certify])
    fields["by_choice"] = by_choice = {each: _of_choice(each, held_out, certifying, risk) for each in choices}
    fields["certificate"] = _summary(by_choice, len(certifying), risk)
    commonest = choices[Counter(each.label for each in split.trained_on).most_common(1)[0][0]]
    wrong = [pair for pair in zip(held_out, tested, strict=True) if pair[0].answer != pair[0].label]
    coverage, errors = certified(held_out, by_choice)
    fields["report"] = Report(
        trained_on=len(split.trained_on),
        from_feedback=split.from_feedback,
        duplicates=split.duplicates,
        right=share_right(held_out),
        classes={
            choice: ClassScore(
                precision=share_right([each for each in held_out if each.answer == choice]),
                recall=share_right([each for each in held_out if each.label == choice]),
            )
            for choice in choices
        },
        certified=coverage,
        certified_wrong=errors,
        commonest_class=Share(count=sum(each.label == commonest for each in held_out), of=len(held_out)),
        word_counts=Share(count=sum(word_counts(text, *fold).count for fold in folds), of=len(tested)),
        untaught=share_right(untaught),
        mistakes=tuple(
            Mistake(example=_named(text, example), label=trial.label, answer=trial.answer, gap=trial.gap)
            for trial, example in sorted(wrong, key=lambda pair: -pair[0].gap)[:MISTAKES_SHOWN]
        ),
    )
    return fields, beats(held_out, commonest)


def why_worse(new: Lesson | Calibration, old: Lesson | Calibration, checked: Sequence[str] = ()) -> str | None:
    """Says what would be lost if a new one replaced an old one that holds. `checked` were certified on the feed."""
    if checked:
        return f"it is certified on this feed for {', '.join(checked)}, and this one has not been checked there"
    if old.certificate and old.certificate.threshold is not None:
        if not new.certificate or new.certificate.threshold is None:
            return "it is certified, and this one is not"
        if new.certificate.risk > old.certificate.risk:
            return (
                f"it is certified at {old.certificate.risk * 100:g}%, and this one at {new.certificate.risk * 100:g}%"
            )
    if not (isinstance(new, Lesson) and isinstance(old, Lesson)):
        return None
    held, holds = ({name for name, one in each.by_choice.items() if one.threshold is not None} for each in (old, new))
    if held - holds:
        return f"it is certified for {', '.join(sorted(held - holds))}, and this one is not"
    before, now = (certification.Rate(each.report.right.count, each.report.right.of) for each in (old, new))
    return f"it was right on {before}, and this one on {now}" if now.wilson[1] < before.wilson[0] else None


def text_of(example: LabelledText) -> str:
    return f"{example.text} (for {example.symbol})" if example.symbol else example.text


def beats(held_out: Sequence[Trial], commonest: str) -> bool:
    """A sign test on the rows where only one of the two is right, so that luck alone seldom passes."""
    wins = sum(each.answer == each.label != commonest for each in held_out)
    losses = sum(each.answer != each.label == commonest for each in held_out)
    return bool(binom.cdf(losses, wins + losses, 0.5) <= 1 - certification.CONFIDENCE)


def share_right(found: Sequence[Trial]) -> Share:
    return Share(count=sum(each.answer == each.label for each in found), of=len(found))


def certified(found: Sequence[Trial], by_choice: Mapping[str, Certificate]) -> tuple[Share, Share]:
    """Gives the share of answers that clear their choice's threshold, and the share of those that are wrong."""
    thresholds = {name: each.threshold for name, each in by_choice.items() if each.threshold is not None}
    served = [each for each in found if each.admissible and each.gap > thresholds.get(each.answer, float("inf"))]
    return Share(count=len(served), of=len(found)), Share(count=len(served) - share_right(served).count, of=len(served))


def word_counts(text: Callable[[Any], str], train: Sequence[Labelled], test: Sequence[Labelled]) -> Share:
    """Scores logistic regression on the TF-IDF of words and pairs of words."""
    counts = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"[+-]|\w+")
    fitted = make_pipeline(counts, LogisticRegression(C=10, max_iter=1000))
    fitted.fit(list(map(text, train)), [each.label for each in train])
    guesses = fitted.predict(list(map(text, test)))
    return Share(count=sum(int(guess) == each.label for guess, each in zip(guesses, test, strict=True)), of=len(test))


def _of_choice(choice: str, held_out: Sequence[Trial], certifying: Sequence[Trial], risk: float) -> Certificate:
    if not certifying:
        return Certificate.none(risk, "the file has too few rows to spare some for that")
    first, own = ([each for each in trials if each.answer == choice] for trials in (held_out, certifying))
    if not first or not own:
        return Certificate.none(risk, "it was hardly ever the answer")
    return certification.certify(first, own, risk, FINE_THRESHOLDS)


def _summary(by_choice: Mapping[str, Certificate], rows: int, risk: float) -> Certificate:
    thresholds = sorted({each.threshold for each in by_choice.values() if each.threshold is not None}, reverse=True)
    name, first = next(iter(by_choice.items()))
    reason = "each choice has its own" if thresholds else f"for {name!r}, {first.reason}" if rows else first.reason
    update = {"windows": rows, "passed": tuple(thresholds), "threshold": min(thresholds, default=None)}
    return Certificate.none(risk, reason).model_copy(update=update)


def _named(text: Callable[[Any], str], example: Labelled) -> str:
    if isinstance(example, LabelledWindow):
        return f"{example.bars[-1].symbol}, up to {example.bars[-1].time.isoformat()}"
    return text(example)
