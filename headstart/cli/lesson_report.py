"""A lesson's report, for the terminal."""

from typing import TYPE_CHECKING

import click

from headstart.cli.display import table

if TYPE_CHECKING:
    from headstart.schemas.calibration import Calibration, Certificate
    from headstart.schemas.lessons import Lesson, Share


def print_report(lesson: "Lesson") -> None:
    report, kind = lesson.report, f"{'a head on' if lesson.head else 'an adapter for'} {lesson.model}"
    click.echo(f"\n{lesson.question} ({', '.join(lesson.choices)}), about the {lesson.about}: {kind}")
    click.echo(
        f"Trained on {report.trained_on} examples, {report.from_feedback} of them from feedback. "
        f"{report.duplicates} near-duplicates were left out.\n"
    )
    scores = {
        "the lesson": report.right,
        "word counts": report.word_counts,
        "the untaught model": report.untaught,
        "the commonest class": report.commonest_class,
    }
    scores = {name: share for name, share in scores.items() if share.of or name == "the lesson"}
    table(("on held-out examples", "right (95% interval)", "of"), [(k, _interval(v), v.of) for k, v in scores.items()])
    if report.classes:
        click.echo()
        rows = [(choice, _interval(each.precision), _interval(each.recall)) for choice, each in report.classes.items()]
        table(("class", "precision", "recall"), rows)
    if report.mistakes:
        click.echo("\nThe mistakes that it was surest of:")
        rows = [
            (each.label, each.answer, "".join(filter(str.isprintable, each.example[:120]))) for each in report.mistakes
        ]
        table(("label", "answer", "example"), rows)
    click.echo(f"\n{claim(lesson)}")
    if report.certified.count:
        click.echo(
            f"Of the held-out examples, {_interval(report.certified)} were certified, "
            f"and {report.certified_wrong.count} of those {report.certified.count} were wrong."
        )
    if lesson.teacher:
        click.echo(
            f"The labels are those of {lesson.teacher}: this certifies agreement with that model, not the truth."
        )
    if lesson.when:
        click.echo(f"The labels are those of `{lesson.when}`. Asked as an expression, that is exact.")
    if report.word_counts.count > report.right.count:
        click.echo("Word counts did better than this lesson. A plain text classifier may serve you better.")


def claim(source: "Lesson | Calibration") -> str:
    if not (certificate := source.certificate):
        return "No certificate was sought."
    of_headlines = getattr(source, "about", None) == "headline"
    if (by_choice := getattr(source, "by_choice", {})) or of_headlines:
        return _of_choices(by_choice, of_headlines=of_headlines)
    if certificate.threshold is None:
        return f"Not certified, so every answer is unverified: {certificate.reason.replace('windows', 'examples')}."
    return (
        f"Certified on {certificate.windows} other examples: with {certificate.confidence:.0%} confidence, at most "
        f"{certificate.risk * 100:g}% of the answers with a gap over {certificate.threshold:g} are wrong."
    )


def _of_choices(by_choice: "dict[str, Certificate]", *, of_headlines: bool) -> str:
    lines = [
        f"{name}: not certified: {each.reason.replace('windows', 'examples')}."
        if each.threshold is None
        else f"{name}: certified on {each.windows} other answers. With {each.confidence:.0%} confidence, at most "
        f"{each.risk * 100:g}% of those with a gap over {each.threshold:g} are wrong."
        for name, each in by_choice.items()
    ]
    if not of_headlines:
        return "\n".join(lines)
    if any(each.threshold is not None for each in by_choice.values()):
        lines.append(
            "That holds on a feed like this file. On any other, its answers are unverified until it is checked."
        )
    return "\n".join([*lines, "`headstart label` or `headstart certify` checks it on your feed."])


def _interval(share: "Share") -> str:
    from headstart.lessons.rules.certification import Rate

    return str(Rate(share.count, share.of)) if share.of else "-"
