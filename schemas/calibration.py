"""The fitted correction of a model's read-out, and the certificate that says how far it can be trusted."""

from typing import Literal, Self

from pydantic import Field, model_validator

from headstart.schemas.base import Schema, Time, absent
from headstart.schemas.profile import HeadlineLimits

Rule = Literal["trend", "volatility", "volume", "range"]
Labels = Rule | Literal["file"]


class ReadOut(Schema):
    """An affine map of the margins between each choice and the last one.

    With two choices it is one scale and one bias on the margin between them.
    """

    scale: tuple[tuple[float, ...], ...]
    bias: tuple[float, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _square(self) -> Self:
        if {len(self.scale), *map(len, self.scale)} != {len(self.bias)}:
            raise ValueError("scale must have a row and a column for each bias")
        return self


class Claim(Schema):
    """With this confidence, at most `risk` of the answers whose gap clears a passed threshold are wrong."""

    risk: float = Field(gt=0, lt=1)
    confidence: float
    windows: int


class Certificate(Claim):
    passed: tuple[float, ...]
    threshold: float | None = Field(description="The loosest of them. Null shuts the gate.")
    reason: str = Field(description="Why the search for a threshold ended where it did.")

    @classmethod
    def none(cls, risk: float, reason: str) -> Self:
        return cls(risk=risk, confidence=0.95, windows=0, passed=(), threshold=None, reason=reason)


class Calibration(Schema):
    format: Literal[1] = 1
    key: str
    model: str
    created: Time
    windows: int
    labels: Labels
    question: ReadOut
    header: ReadOut | None = Field(description="Only the trend has one.")
    headlines: HeadlineLimits | None = Field(None, description="Set if every window had headlines, and else none had.")
    certificate: Certificate | None = None
    withdrawn: str | None = Field(None, exclude_if=absent, description="Why it was, before this was exported.")
