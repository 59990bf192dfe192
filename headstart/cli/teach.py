"""`teach`: makes a lesson for one question."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli import options
from headstart.cli.display import INTERRUPTED, note, progress
from headstart.cli.lesson_report import print_report
from headstart.cli.lessons import refuse_if_worse
from headstart.cli.options import option

if TYPE_CHECKING:
    from headstart.cli.examples import Sources
    from headstart.cli.stored import Stored
    from headstart.engine.model.loader import Model
    from headstart.ingest.files.context import Hints
    from headstart.lessons.rules.history import LabelledText
    from headstart.lessons.rules.label_names import LabelNames
    from headstart.lessons.rules.scoring import Taught
    from headstart.lessons.rules.splits import Split
    from headstart.lessons.teaching.classifier import Classifier
    from headstart.lessons.teaching.lesson import Task
    from headstart.lessons.teaching.news_model import NewsModel
    from headstart.lessons.teaching.teacher import Teacher
    from headstart.schemas.calibration import Rule
    from headstart.schemas.profile import Profile
    from headstart.schemas.queries import Question

# Enough for the few prompts that are certified at a time.
POOL_MB = 512
ROWS_FOR_AN_ADAPTER = 3000

risk = option(
    "--risk", type=options.RISK, default=0.05, help="Certify that at most this share of certified answers is wrong."
)
windows = option("--windows", type=click.IntRange(60, 20_000), default=2000, help="Train on at most so many windows.")


@click.command()
@click.argument("files", metavar="FILE...", type=options.DATA_FILE, nargs=-1)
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
@option(
    "--teacher",
    metavar="URL|MODEL",
    help="Take labels from a chat model at this OpenAI-compatible URL, or from this Hugging Face classifier.",
)
@option("--teacher-model", show_default="its only one", help="That model's name.")
@option("--teacher-key", help="Its API key. Better set as HEADSTART_TEACHER_KEY.")
@option("--no-feedback", is_flag=True, help="Leave out the feedback that users gave on this question.")
@option(
    "--kind",
    type=click.Choice(["auto", "head", "adapter"]),
    default="auto",
    help=f"auto makes a head, and from {ROWS_FOR_AN_ADAPTER:,} headlines an adapter too, and keeps the better.",
)
@options.names
@options.replace_better
@windows
@options.profile
@options.hints
@options.model
@options.engine
@options.news_model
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
    kind: str,
    names: str | None,
    replace: bool,
    windows: int,
    profile_file: Path | None,
    hints: "Hints",
    stored: "Stored",
    **model: Any,
) -> None:
    """Teach the model one question from labelled examples, and certify how far its answers can be trusted.

    With no FILE, it learns from the question's labels, or a teacher labels the feed's own stories.
    Running servers take the lesson up by themselves. If it is interrupted, the last lesson stays as it was.
    """
    options.need_engine()
    from headstart.infra.settings_files import read_profile
    from headstart.lessons.rules.conditions import parse_when
    from headstart.lessons.rules.label_names import LabelNames, parse_names
    from headstart.lessons.stored import lessons, questions
    from headstart.lessons.stored.stored_files import readable
    from headstart.schemas.lessons import Example
    from headstart.schemas.questions import Story
    from headstart.sessions.answers.basis import question_id

    profile = read_profile(profile_file)
    query, rule = _query(profile, question, choices, about, rule, label_file, when, teacher)
    if query.about != "headline" and (not files or kind == "head"):
        raise click.UsageError("a question about the window needs a FILE of prices, and its lesson is an adapter")
    if model["engine"] and (query.about != "headline" or kind == "adapter"):
        raise click.UsageError("a lesson on the window, or any adapter, needs our own engine: leave --engine out")
    kind = "head" if model["engine"] else kind
    condition = None if when is None else parse_when(when)
    answers = query.choices or profile.trend_choices
    named, asked = parse_names(names, answers), question_id(query.about, query.question, answers)
    # What can fail for other reasons fails before the long part.
    lessons.folder(stored.data_dir, stored.tenant).mkdir(parents=True, exist_ok=True)
    kept = {} if no_feedback else stored.table(questions.LABELS.format(asked))
    feedback = sorted(readable(Example, kept, ()), key=lambda each: each.created)
    labelling = teacher and _teacher(teacher, teacher_model, teacher_key, LabelNames(answers, named), stored)

    from headstart.cli.examples import Sources
    from headstart.lessons.teaching import lesson

    sources, models = Sources(files, query, profile, risk, feedback, labelling or None, condition), _Models(model)
    origin: dict[str, Any]
    origin = {"labels": "teacher", "teacher": labelling.model} if labelling else {"labels": rule or "file"}
    origin = {"labels": "expression", "when": condition.text} if condition else origin
    origin["taught_from"] = [click.format_filename(file, shorten=True) for file in files]
    with _interruptible():
        # A teacher is paid only once the model is known to be usable. Otherwise a bad file is found sooner.
        if labelling:
            models.check(for_head=query.about == "headline" and kind != "adapter")
        if query.about == "headline":
            feed = readable(Story, {} if files else stored.table(questions.POOL.format(asked)), ())
            taught = _about_headlines(sources, sources.texts(hints, named, feed), kind, origin, models, stored)
        else:
            split = sources.windows(hints, label_file, rule, windows)
            taught = lesson.teach(task_for(split, profile, query, models.main), split, risk, origin, progress)
    _save(taught, stored, replace=replace)


class _Models:
    """Loads each when it is first needed."""

    def __init__(self, given: dict[str, Any]) -> None:
        self._given = given

    @cached_property
    def main(self) -> "Model":
        return model_to_teach(self._given)

    @cached_property
    def news(self) -> "NewsModel":
        from headstart.lessons.teaching.news_model import NewsModel, separate_name

        if not (name := separate_name(settings := options.model_settings(self._given, POOL_MB))):
            return NewsModel.of(self.main)
        note(f"Loading {name}")
        return NewsModel.load(name, settings)

    def check(self, *, for_head: bool) -> None:
        from headstart.engine.teaching import training

        if for_head:
            note(f"The lesson will be for {self.news.model.name}")
        else:
            training.check_trainable(self.main)


def _teacher(
    name: str, model: str | None, key: str | None, names: "LabelNames", stored: "Stored"
) -> "Teacher | Classifier":
    from headstart.lessons.teaching.classifier import Classifier
    from headstart.lessons.teaching.teacher import Teacher

    if name.startswith(("http://", "https://")):
        return Teacher(name, model, key, stored.data_dir)
    if ":" in name and not Path(name).is_dir():
        raise click.BadParameter("give a URL, such as http://127.0.0.1:8080/v1, or a model", param_hint="--teacher")
    return Classifier(name, names)


def _about_headlines(
    sources: "Sources", rows: "list[LabelledText]", kind: str, origin: dict[str, Any], models: _Models, stored: "Stored"
) -> "Taught":
    from headstart.lessons.stored.lessons import home
    from headstart.lessons.stored.states import States
    from headstart.lessons.teaching import head_lesson, lesson

    query, risk, made = sources.query, sources.risk, []
    for_head = None if kind == "adapter" else sources.headlines(rows, for_head=True)
    with_adapter = kind == "adapter" or (kind == "auto" and len(rows) >= ROWS_FOR_AN_ADAPTER)
    for_adapter = sources.headlines(rows) if with_adapter else None
    if for_head:
        kept = States(home(stored.data_dir, stored.tenant))
        made.append(head_lesson.teach(models.news, query, for_head, risk, origin, kept, progress))
    if for_adapter:
        task = task_for(for_adapter, sources.profile, query, models.main)
        made.append(lesson.teach(task, for_adapter, risk, origin, progress))
    if len(made) > 1:
        head, adapter = (each.lesson.report.right.rate for each in made)
        note(f"On held-out rows, a head was right on {head:.1%} and an adapter on {adapter:.1%}.")
    return max(made, key=lambda each: each.lesson.report.right.rate)


@contextmanager
def _interruptible() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note("Stopped. No lesson was changed.")
        raise click.exceptions.Exit(INTERRUPTED) from None


def _save(taught: "Taught", stored: "Stored", *, replace: bool) -> None:
    from headstart.lessons.stored import lessons

    print_report(taught.lesson)
    if not taught.beats_commonest_class:
        raise click.ClickException(
            "this lesson is not clearly better than always giving the commonest class, so it does not go live: "
            "give it more examples, or check their labels"
        )
    new = taught.lesson
    if not replace:
        # About headlines, a head and an adapter stand for each other.
        same = [each for each in stored.own(lessons.listed) if each.question_id == new.question_id]
        refuse_if_worse(
            stored, new, [each for each in same if each.key == new.key or bool(each.head) != bool(new.head)]
        )
    click.echo(f"\nLesson: {stored.own(lessons.save, new, taught.files)}")


def task_for(split: "Split[Any]", profile: "Profile", query: "Question", model: "Model") -> "Task":
    from headstart.lessons.teaching.lesson import Task

    with_symbols = query.about == "headline" and any(each.symbol for each in split.trained_on)
    return Task(model, profile, query, with_symbols=with_symbols)


def model_to_teach(model: dict[str, Any]) -> "Model":
    from headstart.engine.start import load_model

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
