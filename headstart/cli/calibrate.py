"""`calibrate`: fits a read-out on history, and certifies it."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import note, progress, table
from headstart.cli.lessons import refuse_if_worse
from headstart.cli.options import option
from headstart.infra.settings import ModelSettings

if TYPE_CHECKING:
    from headstart.cli.stored import Stored
    from headstart.ingest.files.context import Hints
    from headstart.schemas.calibration import Rule
    from headstart.schemas.profile import Profile
    from headstart.schemas.queries import Question


@click.command()
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@option("--risk", type=options.RISK, help="Certify that at most this share of the answers is wrong, such as 0.02.")
@options.profile
@option("--window", type=int, help="In place of the profile's.")
@option("--hop", type=int, help="In place of the profile's.")
@option("--question", help="Calibrate this question, and not the trend.")
@options.listing("--choices", "Its choices, in the order of the rule's classes.")
@options.rule
@option("--labels", "label_file", type=options.FILE, help="Label windows from a CSV of time, label and symbol.")
@option("--windows", type=click.IntRange(40), help="Take at most this many windows from the history.")
@options.replace_better
@options.hints
@options.model
@options.engine
@options.stored
def calibrate(
    files: tuple[Path, ...],
    risk: float | None,
    profile_file: Path | None,
    window: int | None,
    hop: int | None,
    question: str | None,
    choices: list[str] | None,
    rule: "Rule | None",
    label_file: Path | None,
    windows: int | None,
    replace: bool,
    hints: "Hints",
    stored: "Stored",
    **model: Any,
) -> None:
    """Fit the model's answers to price history, so that the gate fires and says how far it can be trusted.

    A run that is interrupted takes up where it stopped.
    """
    options.need_engine()
    from headstart.infra.settings_files import read_profile
    from headstart.ingest.files.history import history_of
    from headstart.ingest.files.labels import read_labels
    from headstart.ingest.files.reader import read_files
    from headstart.lessons.rules.history import Labeller, News
    from headstart.lessons.stored import calibrations
    from headstart.sessions.answers import rules

    profile = read_profile(profile_file, window=window, hop=hop)
    asked = _question(profile, question, choices, rule, label_file)
    answers = asked.choices if asked and asked.choices else profile.trend_choices
    bars, headlines = history_of(read_files(files, hints, note)[0], profile)
    rule = rule or "trend"
    news = News(headlines, profile)
    labeller: Labeller = partial(rules.label, rule, profile=profile)
    if label_file:
        labeller = read_labels(label_file, answers, bars, hints, note)
    if headlines:
        note("Only windows that have a headline are used, and a certificate will cover only such windows.")
        labeller = news.only_with_headlines(labeller)
    # What can fail for other reasons fails before the long part.
    calibrations.folder(stored.data_dir, stored.tenant).mkdir(parents=True, exist_ok=True)
    stored.own(calibrations.newest)

    from headstart.engine.start import engine_for, load_model
    from headstart.lessons.teaching import calibration, report
    from headstart.lessons.teaching.readings import read_all

    if risk is None:
        split = calibration.split_to_fit(bars, profile, labeller, windows)
    else:
        split = calibration.split_to_certify(bars, profile, labeller, windows, risk)
    calibration.check_classes(split, answers)
    if rule == "trend" and not label_file:
        split = calibration.with_quiet_copies(split, labeller)
    split = calibration.FitSplit(news.added_to(split.fit), news.added_to(split.held_out))
    note("Loading the model")
    with engine_for(load_model(ModelSettings(**model))) as engine:
        calibrator = calibration.Calibrator(engine.model, profile, asked)
        prompts = calibrator.prompts(split.fit + split.held_out)
        with progress("Calibrating", len(prompts), "windows") as advance:
            readings = read_all(engine, prompts, stored.data_dir, advance)
    result = calibrator.calibrate(split, readings, "file" if label_file else rule, risk)
    table(*report.figures(result))
    click.echo(f"\n{report.verdict(result)}")
    if not replace and (in_use := stored.own(calibrations.newest).get(result.calibration.key)):
        refuse_if_worse(stored, result.calibration, [in_use])
    path = stored.own(calibrations.save, result.calibration)
    if risk is None and result.calibration.key == calibrations.shipped().key:
        note("It takes the place of the shipped calibration, which is certified. Add --risk to certify this one too.")
    report.write_page(result, question or profile.trend_question, path.with_suffix(".html"))
    click.echo(f"Calibration: {path}\nReport: {path.with_suffix('.html')}")


def _question(
    profile: "Profile", question: str | None, choices: list[str] | None, rule: "Rule | None", label_file: Path | None
) -> "Question | None":
    """Gives the question to calibrate, or None for the trend, however it is worded."""
    from headstart.cli.questions import check_choices, is_the_trend
    from headstart.schemas.base import validated
    from headstart.schemas.queries import Question
    from headstart.sessions.answers import rules

    asked = validated(Question, {"question": question, "choices": choices})
    if rule and label_file:
        raise click.UsageError("give --rule or --labels, not both")
    if is_the_trend(asked, rule, profile):
        return None
    if not asked.choices or not (rule or label_file):
        raise click.UsageError("a question other than the trend needs --choices, and --rule or --labels")
    check_choices(asked.choices, rule, profile)
    if rule and not (profile.summary and rules.FIGURES[rule] in profile.figures):
        note(f"The profile's summary has no {rules.FIGURES[rule]!r} among its figures; small models need it.")
    return asked
