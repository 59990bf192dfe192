"""Names a model by the content of all that decides its logits, so that a calibration applies to no other."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from headstart.engine.model.files import folder_of
from headstart.schemas.base import digest


@dataclass(frozen=True)
class Fingerprints:
    current: str
    format_1: str
    """What format 1 called this model. It covers only config.json and the files named model*.safetensors."""


def fingerprints(model: str, tokenizer: object, precision: str, quantize: str | None) -> Fingerprints:
    """`tokenizer` is transformers' own."""
    folder = folder_of(model)
    files = [folder / "config.json", *sorted(folder.glob("model*.safetensors"))]
    former = digest([_hash(file) for file in files], precision, quantize)
    return Fingerprints(former, former)


def _hash(file: Path) -> str:
    # The hub's cache names large files by their SHA-256, which spares reading them again.
    if file.is_symlink() and re.fullmatch("[0-9a-f]{64}", name := file.readlink().name):
        return name
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
