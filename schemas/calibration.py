"""The fitted correction of a model's trend read-out."""

from datetime import datetime
from typing import Literal

from headstart.schemas.base import Schema


class ReadOut(Schema):
    """An affine map of the margins between each choice and the last one.

    With two choices it is one scale and one bias on the margin between `up` and `down`.
    """

    scale: tuple[tuple[float, ...], ...]
    bias: tuple[float, ...]


class Calibration(Schema):
    format: Literal[1] = 1
    key: str
    model: str
    created: datetime
    windows: int
    header: ReadOut
    question: ReadOut
