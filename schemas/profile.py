"""What shapes a session's prompt and answers."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import Field, model_validator

from headstart.schemas.base import Count, Number, Schema, absent
from headstart.schemas.queries import Choices, Text

MAX_BARS = 4096
MAX_OPEN_BARS = 1440
DAY_SECONDS = 86_400

Wording = Annotated[str, Field(max_length=8000)]
Figure = Literal["change", "volatility", "volume", "range"]


class GateSettings(Schema):
    threshold: Number | None = Field(
        None, ge=0, description="The gap above which the gate fires. By default the certificate's, or else 2."
    )
    answers: Choices | None = Field(
        None, description="The fast-answer set: words for up and down, and for flat if there is a flat band."
    )
    phrasings: tuple[Text, ...] = Field((), max_length=64, description="More questions that ask for the trend.")
    any_question: bool = Field(False, description="The paper's rule: the gate answers whatever is asked.")
    audit_every: Count | None = Field(
        None, ge=0, description="Bars between audits of a certified gate. `window` by default; 0 is never."
    )


class Speculation(Schema):
    cache: bool = Field(True, description="Whether an ad-hoc answer is kept for its version.")
    promoted: Count = Field(4, ge=0, le=32, description="How many frequent questions may be computed ahead.")
    pause_after_s: Number | None = Field(
        None, gt=0, description="Stop computing ahead when nobody has asked or watched for this long."
    )


class HeadlineLimits(Schema):
    count: Count = Field(8, ge=0, le=64, description="How many of the newest headlines the model sees.")
    tokens: Count = Field(48, ge=1, le=512, description="A longer headline is cut to this many.")


class Profile(Schema):
    window: Count = Field(32, ge=2, le=MAX_BARS, description="The bars that the trend is about.")
    hop: Count = Field(
        default_factory=lambda given: given["window"] // 2,
        ge=1,
        le=MAX_BARS,
        description="How many old bars are dropped at a time. Half the window by default.",
    )
    max_rollback: Count = Field(32, ge=0, le=MAX_BARS, description="How many bars can be rolled back.")
    interval_s: Number | None = Field(
        None,
        ge=0.001,
        le=366 * DAY_SECONDS,
        description="A bar's length. By default trades make minute bars, and other bars' is read from their times.",
    )
    timezone: str | None = Field(
        None,
        max_length=64,
        description="The zone, such as Australia/Sydney, at whose midnight trades' daily bars start. UTC by default.",
    )
    calendar: str | None = Field(
        None,
        min_length=1,
        max_length=32,
        exclude_if=absent,
        description="The exchange whose trading days its bars keep, such as XNYS, or 24/7.",
    )
    lateness_s: Number = Field(0, ge=0, le=DAY_SECONDS, description="How long past its end a bar waits for its trades.")
    overdue_after_s: Number | None = Field(
        None,
        ge=1,
        le=30 * DAY_SECONDS,
        exclude_if=absent,
        description="With a calendar: how long past its close a bar is overdue. 5 minutes, or 8 hours for a day's.",
    )
    headlines: HeadlineLimits = HeadlineLimits()
    system: Wording = Field(
        "You are a market analyst. Answer questions about the prices that the user gives you.",
        description="The system message.",
    )
    bar_format: Literal["close", "close_volume", "ohlcv"] = Field(
        "close", description="Which of a bar's figures the model sees."
    )
    summary: bool = Field(True, description="Whether figures about the window follow the bars.")
    figures: tuple[Figure, ...] = Field(
        ("change",), min_length=1, max_length=4, description="The summary's figures, in order."
    )
    flat_band: Number = Field(
        0, ge=0, description="A change within this many percent is `flat`. 0 leaves only `up` and `down`."
    )
    trend_question: Text = Field(
        "Which way did the price go?", description="What a trend query asks when the gate stays shut."
    )
    lead_in: Wording = Field("Overall, the price went", description="The start of the model's answer to it.")
    gate: GateSettings = GateSettings()
    speculation: Speculation = Speculation()

    @property
    def trend_choices(self) -> tuple[str, ...]:
        return self.gate.answers or (("up", "down", "flat") if self.flat_band else ("up", "down"))

    @property
    def trend_phrasings(self) -> tuple[str, ...]:
        return self.trend_question, *self.gate.phrasings

    @model_validator(mode="after")
    def _one_answer_for_each_trend(self) -> Self:
        if len(self.trend_choices) != (3 if self.flat_band else 2):
            raise ValueError("gate.answers needs a word for up and one for down, and a third only with a flat_band")
        return self

    @model_validator(mode="after")
    def _few_open_bars(self) -> Self:
        if self.interval_s and self.lateness_s > MAX_OPEN_BARS * self.interval_s:
            raise ValueError(f"lateness_s can be at most {MAX_OPEN_BARS} times interval_s")
        return self

    @model_validator(mode="after")
    def _zone_for_whole_days(self) -> Self:
        if self.timezone is None:
            return self
        if not self.interval_s or self.interval_s % DAY_SECONDS:
            raise ValueError(f"timezone goes with an interval_s of whole days, such as {DAY_SECONDS}")
        try:
            ZoneInfo(self.timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"timezone: {self.timezone!r} is unknown; give one such as Australia/Sydney") from None
        return self
