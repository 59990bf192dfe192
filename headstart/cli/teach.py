"""`teach` and `teach-judge`: each makes a lesson for one question."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import INTERRUPTED, note, progress
from headstart.cli.lesson_report import print_report
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.cli.stored import Stored
    from headstart.engine.model.loader import Model
    from headstart.ingest.files.context import Hints
    from headstart.lessons.rules.splits import Split
    from headstart.lessons.teaching.lesson import Task, Taught
    from headstart.schemas.calibration import Rule
    from headstart.schemas.profile import Profile
    from headstart.schemas.queries import Question

# Enough for the few prompts that are certified at a time.
POOL_MB = 512

risk = option(
    "--risk", type=options.RISK, default=0.05, help="Certify that at most this share of certified answers is wrong."
)
windows = option("--windows", type=click.IntRange(60, 20_000), default=2000, help="Train on at most so many windows.")


@click.command()
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@option("--question", required=True, help="As queries will ask it.")
@options.listing("--choices", "Its answers. The trend's are the profile's.")
@option(
    "--about",
    type=click.Choice(["window", "headline"]),
    show_default="window for the trend, or with --labels, --rule or --when; else headline",
    help="FILE has prices, or it has the columns text and label, and perhaps symbol.",
)
@risk
@option("--labels", "label_file", type=options.FILE, help="Label windows from a CSV of time, label and symbol.")
@options.rule
@option("--when", metavar="EXPRESSION", help="Label windows by this condition. The first of two choices is for true.")
@option("--teacher", metavar="URL", help="Take labels from a larger model at this OpenAI-compatible URL.")
@option("--teacher-model", show_default="its only one", help="That model's name.")
@option("--teacher-key", help="Its API key. Better set as HEADSTART_TEACHER_KEY.")
@option("--no-feedback", is_flag=True, help="Leave out the feedback that users gave on this question.")
@windows
@options.profile
@options.hints
@options.model
@options.stored
def teach(
    files: tuple[Path, ...],
    question: str,
    choices: list[str] | None,
    about: str | None,
    risk: float,
    label_file: Path | None,
    rule: "Rule | None",
    when: str | None,
    teacher: str | None,
    teacher_model: str | None,
    teacher_key: str | None,
    no_feedback: bool,
    windows: int,
    profile_file: Path | None,
    hints: "Hints",
    stored: "Stored",
    **model: Any,
) -> None:
    """Teach the model one question from labelled examples, and certify how far its answers can be trusted.

    Running servers take the lesson up by themselves. If it is interrupted, the last lesson stays as it was.
    """
    options.need_engine()
    from headstart.infra.settings_files import read_profile
    from headstart.lessons.rules.conditions import parse_when
    from headstart.lessons.stored import lessons
    from headstart.lessons.stored.stored_files import readable
    from headstart.lessons.teaching.teacher import Teacher
    from headstart.schemas.lessons import Example
    from headstart.sessions.answers.basis import question_id

    profile = read_profile(profile_file)
    query, rule = _query(profile, question, choices, about, rule, label_file, when, teacher)
    condition = None if when is None else parse_when(when)
    # What can fail for other reasons fails before the long part.
    lessons.folder(stored.data_dir).mkdir(parents=True, exist_ok=True)
    table = lessons.FEEDBACK_TABLE.format(
        question_id(query.about, query.question, query.choices or profile.trend_choices)
    )
    kept = stored.table(table)
    feedback = [] if no_feedback else sorted(readable(Example, kept, ()), key=lambda each: each.created)
    labelling = Teacher(teacher, teacher_model, teacher_key, stored.data_dir) if teacher else None

    from headstart.cli.examples import Sources
    from headstart.engine.teaching import training
    from headstart.lessons.teaching import lesson

    sources = Sources(files, query, profile, risk, feedback, labelling, condition)
    with _interruptible():
        # A teacher is paid only once the model is known to be teachable. Otherwise a bad file is found sooner.
        loaded = model_to_teach(model) if labelling else None
        if loaded:
            training.check_trainable(loaded)
        split = sources.headlines() if query.about == "headline" else sources.windows(hints, label_file, rule, windows)
        origin = {"labels": "teacher", "teacher": labelling.model} if labelling else {"labels": rule or "file"}
        origin = {"labels": "expression", "when": condition.text} if condition else origin
        task = task_for(split, profile, query, loaded or model_to_teach(model))
        taught = lesson.teach(task, split, risk, origin, progress)
    _save(taught, stored)


@click.command("teach-judge")
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1, required=True)
@risk
@options.model
@options.stored
def teach_judge(files: tuple[Path, ...], risk: float, stored: "Stored", **model: Any) -> None:
    """Teach the large model to judge drafts, from a file with the columns question, draft and label (yes or no)."""
    options.need_engine()
    from headstart.chat.rules.judging import CHOICES
    from headstart.ingest.files.labelled_text import read_drafts
    from headstart.lessons.rules import splits
    from headstart.lessons.stored import lessons
    from headstart.lessons.teaching import lesson
    from headstart.lessons.teaching.draft_task import DraftTask

    lessons.folder(stored.data_dir).mkdir(parents=True, exist_ok=True)
    with _interruptible():
        split = splits.by_text(read_drafts(files, CHOICES, note), (), risk)
        splits.check_classes([each.label for each in split.trained_on], CHOICES)
        taught = lesson.teach(DraftTask(model_to_teach(model)), split, risk, {"labels": "file"}, progress)
    _save(taught, stored)


@contextmanager
def _interruptible() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note("Stopped. No lesson was changed.")
        raise click.exceptions.Exit(INTERRUPTED) from None


def _save(taught: "Taught", stored: "Stored") -> None:
    from headstart.lessons.stored import lessons

    print_report(taught.lesson)
    if not taught.beats_commonest_class:
        raise click.ClickException(
            "this lesson is not clearly better than always giving the commonest class, so it does not go live: "
            "give it more examples, or check their labels"
        )
    click.echo(f"\nLesson: {stored.run(partial(lessons.save, taught.lesson, taught.files))}")


def task_for(split: "Split[Any]", profile: "Profile", query: "Question", model: "Model") -> "Task":
    from headstart.lessons.teaching.lesson import Task

    with_symbols = query.about == "headline" and any(each.symbol for each in split.trained_on)
    return Task(model, profile, query, with_symbols=with_symbols)


def model_to_teach(model: dict[str, Any]) -> "Model":
    from headstart.engine.model.loader import load_model

    note("Loading the model")
    return load_model(options.model_settings(model, POOL_MB))


def _query(
    profile: "Profile",
    question: str,
    choices: list[str] | None,
    about: str | None,
    rule: "Rule | None",
    label_file: Path | None,
    when: str | None,
    teacher: str | None,
) -> "tuple[Question, Rule | None]":
    """The trend, however it is worded, is a query with no question, and is labelled by its rule by default."""
    from headstart.cli.questions import check_choices, is_the_trend
    from headstart.schemas.base import validated
    from headstart.schemas.queries import Question

    if len(given := [each for each in (rule, label_file, when, teacher) if each]) > 1:
        raise click.UsageError("give one of --labels, --rule, --when and --teacher")
    query = validated(Question, {"question": question, "choices": choices})
    if when and len(query.choices or profile.trend_choices) != 2:
        raise click.UsageError("--when needs two choices: one for true, and one for false")
    if about != "headline" and is_the_trend(query, rule, profile):
        return Question(), rule if given else "trend"
    if not query.choices:
        raise click.UsageError("a question other than the trend needs --choices")
    about = about or ("window" if rule or label_file or when else "headline")
    if about == "headline" and (rule or label_file or when):
        raise click.UsageError("a headline's label is in its own file, or comes from --teacher")
    if about == "window" and not given:
        raise click.UsageError("a question about the window needs --labels, --rule, --when or --teacher")
    check_choices(query.choices, rule, profile)
    return query.model_copy(update={"about": about}), rule
