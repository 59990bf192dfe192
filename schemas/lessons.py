"""What `teach` makes for one question, and the feedback from which it can learn more."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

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


class Lesson(Schema):
    format: Literal[2] = 2
    key: Key = Field(description="Names the model and the layout, and after the dash the question.")
    model: str
    model_fingerprint: str
    created: Time
    about: Subject
    question: Text
    choices: Choices = Field(description="In the order of the head's outputs.")
    cue: str = Field(max_length=200, description="The text at whose end the head reads. It may hold {symbol}.")
    labels: Labels | Literal["teacher", "expression"]
    teacher: str | None = None
    when: str | None = Field(None, exclude_if=absent, description="The expression that gave the labels.")
    headlines: HeadlineLimits | None = Field(None, description="Set if every window had headlines, and else none had.")
    certificate: Certificate
    report: Report
    text_sample: tuple[str, ...] = Field((), description="Digests of some of the headlines that taught it.")
    taught_until: Time | None = Field(None, description="The time of the last bar that taught it.")
    files: dict[str, str] = Field(description="The SHA-256 of each of the other files.")

    @property
    def id(self) -> str:
        return digest(self.key, self.created.isoformat(), sorted(self.files.items()))

    @property
    def question_id(self) -> str:
        return self.key.partition("-")[2]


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


class Example(Schema):
    """Feedback as it is kept: what the model was shown, and the right answer."""

    format: Literal[2] = 2
    created: Time
    symbol: str
    label: str
    bars: tuple[Bar, ...] = ()
    headlines: tuple[Headline, ...] = ()
