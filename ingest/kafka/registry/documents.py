"""What the decoders of the three formats share."""

from typing import NamedTuple

import numpy as np


class Document(NamedTuple):
    """The text of a schema, and the name by which others refer to it."""

    name: str
    text: str


def from_decimal(unscaled: bytes, scale: int) -> float:
    return float(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def from_float32(number: float) -> float:
    """Gives the 100.1 that was written, and not the 100.0999984741211 that 32 bits hold."""
    return float(str(np.float32(number)))
