"""What `teach` makes for one question, and the feedback from which it can learn more."""

from datetime import datetime
from operator import not_
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from headstart.schemas.base import Count, Name, Schema, Time, absent, digest
from headstart.schemas.calibration import Certificate, Labels
from headstart.schemas.profile import HeadlineLimits
from headstart.schemas.queries import About, Choice, Choices, Text
from headstart.schemas.records import Bar, Headline

LESSON_FILE, CONFIG_FILE = "lesson.json", "adapter_config.json"
WEIGHTS_FILE, HEAD_FILE = "adapter_model.safetensors", "head.safetensors"
FILES = CONFIG_FILE, WEIGHTS_FILE, HEAD_FILE

Subject = About | Literal["draft"]
Key = Annotated[str, Field(pattern=r"^[0-9a-f]{16}-[0-9a-f]{16}$")]


class Share(Schema):
    count: int
    of: int

    @property
    def rate(self) -> float:
        return self.count / self.of if self.of else 0.0


class ClassScore(Schema):
    precision: Share
    recall: Share


class Mistake(Schema):
    example: str
    label: str
    answer: str
    gap: float


class Report(Schema):
    """A lesson's scores on held-out rows, which neither trained it nor set its threshold."""

    trained_on: int
    from_feedback: int
    duplicates: int
    right: Share
    classes: dict[str, ClassScore]
    certified: Share
    certified_wrong: Share
    commonest_class: Share
    word_counts: Share
    untaught: Share
    mistakes: tuple[Mistake, ...]

    @classmethod
    def empty(cls, trained_on: int = 0) -> Self:
        """That of a lesson which had no rows to spare."""
        shares = {name: Share(count=0, of=0) for name, field in cls.model_fields.items() if field.annotation is Share}
        return cls(trained_on=trained_on, from_feedback=0, duplicates=0, classes={}, mistakes=(), **shares)


class _WithBytes(Schema):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Head(_WithBytes):
    """A linear head on a frozen model's hidden state. Its bytes are little-endian float32."""

    depth: int = Field(ge=1, description="It reads the last token's state after so many layers.")
    mean: bytes = Field(repr=False)
    scale: bytes = Field(repr=False)
    weight: bytes = Field(repr=False, description="A row for each choice, on the standardized state.")
    bias: tuple[float, ...]
    farthest: float = Field(description="A standardized state whose mean square is greater is like no example's.")
    not_news: bytes = Field(b"", repr=False, exclude_if=not_, description="One more row and its bias: over 0, no news.")
    examples: str = Field(description="A digest of all that it was fitted on.")

    @model_validator(mode="after")
    def _of_one_width(self) -> Self:
        width = len(self.mean)
        fits = (len(self.scale), len(self.weight)) == (width, width * len(self.bias))
        if not width or width % 4 or not fits or len(self.not_news) not in (0, width + 4):
            raise ValueError("its parts are not of one width")
        return self


class Centre(Schema):
    """How often each trait was seen among so many headlines."""

    count: int = Field(ge=2)
    shares: tuple[float, ...]


class Likeness(_WithBytes):
    """What the headlines were like on which a certificate was earned."""

    centres: tuple[Centre, ...] = Field(min_length=1, description="Of all of them, and of each common symbol's.")
    with_symbols: bool
    trigrams: bytes = Field(repr=False, min_length=1, description="A bit for the hash of each common three letters.")
    least_known: float = Field(description="A text with a smaller share of those is like none of them.")
    not_news: bytes = Field(b"", repr=False, exclude_if=not_, description="Weights of a wording: over 0, no news.")


class Signs(Schema):
    """The starts of words that point to one choice, and the share of a file's headlines that had any."""

    words: tuple[str, ...]
    share: float


class Lesson(_WithBytes):
    format: Literal[2, 3] = Field(3, description="One of format 2 belongs to every tenant.")
    key: Key = Field(description="Names the model and the layout, and after the dash the question.")
    model: str
    model_fingerprint: str
    created: Time
    about: Subject
    question: Text
    choices: Choices = Field(description="In the order of the head's outputs.")
    cue: str = Field(max_length=200, description="The text at whose end the head reads. It may hold {symbol}.")
    labels: Labels | Literal["teacher", "expression", "queue"]
    teacher: str | None = None
    taught_from: tuple[str, ...] = Field((), exclude_if=not_, description="The names of its files of examples.")
    drafter: str | None = Field(None, exclude_if=absent, description="The fingerprint of the model that it judges.")
    when: str | None = Field(None, exclude_if=absent, description="The expression that gave the labels.")
    headlines: HeadlineLimits | None = Field(None, description="Set if every window had headlines, and else none had.")
    certificate: Certificate = Field(description="With `by_choice`, it only sums those up.")
    by_choice: dict[str, Certificate] = Field(default_factory=dict, exclude_if=not_)
    likeness: Likeness | None = Field(None, exclude_if=absent)
    signs: dict[str, Signs] = Field(default_factory=dict, exclude_if=not_)
    withdrawn: str | None = Field(None, exclude_if=absent, description="Why it was, before the lesson was exported.")
    head: Head | None = Field(None, exclude_if=absent, description="A lesson has this, or an adapter in its files.")
    trained_texts: bytes = Field(b"", repr=False, exclude_if=not_, description="Four bytes of each one's digest.")
    report: Report
    text_sample: tuple[str, ...] = Field((), description="Digests of some of the headlines that taught it.")
    taught_until: Time | None = Field(None, description="The time of the last bar that taught it.")
    files: dict[str, str] = Field(description="The SHA-256 of each of the other files.")

    @model_validator(mode="after")
    def _a_head_scores_its_choices(self) -> Self:
        if self.head and (self.about == "window" or len(self.head.bias) != len(self.choices)):
            raise ValueError("head: it does not fit the question")
        return self

    @property
    def id(self) -> str:
        contents = self.head.examples if self.head else sorted(self.files.items())
        return digest(self.key, self.created.isoformat(), contents)

    @property
    def question_id(self) -> str:
        return self.key.partition("-")[2]


class Bound(Schema):
    """With 95% confidence, at most `risk` of a choice's answers whose gap is over the threshold are wrong."""

    threshold: float
    risk: float


class FeedRecord(Schema):
    """What the label queue has found of one question on a tenant's feed. Every worker answers by it."""

    format: Literal[1] = 1
    preparing: bool = Field(False, description="Its first lesson is being made, and stories wait for that.")
    lesson: Lesson | None = Field(None, description="The queue's own, if that is the one to answer.")
    lesson_id: str | None = Field(None, description="The lesson that the rest is about.")
    bounds: dict[str, Bound] = Field(default_factory=dict, description="By choice, what was certified on this feed.")
    withdrawn: dict[str, str] = Field(default_factory=dict, description="By choice, why.")
    likeness: Likeness | None = Field(None, description="Of the feed, when it was checked.")
    as_checked: bool | None = Field(None, description="Whether all sessions' latest stories together are like that.")
    like_file: bool | None = Field(None, description="Whether they are like the lesson's own examples.")
    rarer: tuple[str, ...] = Field((), description="The choices that are far rarer among them than in those examples.")


class Audit(BaseModel):
    """What has been found of a certificate's answers since it was made."""

    audits: int = Field(description="Certified answers that were checked.")
    errors: int
    disagreements: int = Field(description="With the fall-through.")
    withdrawn: str | None = Field(description="Why the certificate no longer holds.")


class _Audited(BaseModel):
    id: str
    model: str
    created: datetime
    certificate: Certificate | None
    audit: Audit


class LessonInfo(_Audited):
    about: About
    question: str
    choices: list[str]
    kind: Literal["head", "adapter"]
    by_choice: dict[str, Certificate] = Field(description="Each choice's certificate, unless they have one together.")
    labels: Labels | Literal["teacher", "expression", "queue"]
    taught_from: list[str] = Field(description="The names of its files of examples, if they were noted.")
    taught_until: datetime | None
    teacher: str | None
    when: str | None
    report: Report
    feedback: int = Field(description="Examples on which feedback is kept.")


class CalibrationInfo(_Audited):
    trend: bool = Field(description="Whether it is the trend's, and not another question's.")
    labels: Labels
    windows: int


class LessonList(BaseModel):
    lessons: list[LessonInfo]
    calibrations: list[CalibrationInfo]


class Feedback(Schema):
    """The right answer to a standing query, or with no name to the trend, at one version."""

    name: Name | None = None
    version: Count = Field(ge=1)
    label: Choice
    headline: Headline | None = Field(None, description="The one that was judged. By default that version's newest.")
    random: bool = Field(False, description="The window was picked at random, so its label counts in the audit.")


class Example(Schema):
    """Feedback as it is kept: what the model was shown, and the right answer."""

    format: Literal[2] = 2
    created: Time
    symbol: str
    label: str
    bars: tuple[Bar, ...] = ()
    headlines: tuple[Headline, ...] = ()
