"""What shapes a session's prompt and answers."""

from typing import Annotated, Literal

from pydantic import Field

from headstart.schemas.base import Count, Number, Schema

MAX_BARS = 4096
PAPER_THRESHOLD = 2.0

Wording = Annotated[str, Field(max_length=8000)]


class GateSettings(Schema):
    threshold: Number = Field(PAPER_THRESHOLD, ge=0, description="The gap above which the gate fires.")


class Profile(Schema):
    window: Count = Field(32, ge=2, le=MAX_BARS, description="The bars that the trend is about.")
    hop: Count = Field(
        default_factory=lambda given: given["window"] // 2,
        ge=1,
        le=MAX_BARS,
        description="How many old bars are dropped at a time. Half the window by default.",
    )
    max_rollback: Count = Field(32, ge=0, le=MAX_BARS, description="How many bars can be rolled back.")
    system: Wording = Field(
        "You are a market analyst. Answer questions about the prices that the user gives you.",
        description="The system message.",
    )
    bar_format: Literal["close", "close_volume", "ohlcv"] = Field(
        "close", description="Which of a bar's figures the model sees."
    )
    summary: bool = Field(True, description="Whether a line with the window's change follows the bars.")
    flat_band: Number = Field(
        0, ge=0, description="A change within this many percent is `flat`. 0 leaves only `up` and `down`."
    )
    trend_question: Wording = Field(
        "Which way did the price go?", description="What a trend query asks when the gate stays shut."
    )
    lead_in: Wording = Field(
        "Overall, the price went", description="The start of the model's answer to a trend query."
    )
    gate: GateSettings = GateSettings()

    @property
    def trend_choices(self) -> tuple[str, ...]:
        return ("up", "down", "flat") if self.flat_band else ("up", "down")
