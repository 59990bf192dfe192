"""Names a model by the content of all that decides its logits, so that a calibration applies to no other."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from headstart.engine.model.files import folder_of, weight_files
from headstart.schemas.base import digest

# Beside the vocabulary, these decide the tokens or the logits. The files are hashed, and not what transformers makes
# of them, which changes with its version.
SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/*.jinja",
    "adapter_config.json",
    "adapter_model.safetensors",
)
VOCABULARY = "tokenizer.json", "tokenizer.*.json"
# Without a tokenizer.json, a tokenizer is built from these. Beside one, only some versions download them.
OLDER_VOCABULARY = "*.model", "*.model.v*", "*.spm", "*.tiktoken", "vocab.*", "merges.txt", "tekken.json"


@dataclass(frozen=True)
class Fingerprints:
    current: str
    format_1: str
    """What format 1 called this model. It covers only config.json and the files named model*.safetensors."""


def fingerprints(model: str, tokenizer: object, precision: str, quantize: str | None) -> Fingerprints:
    """Hashes a model's files. `tokenizer` is transformers' own, and loading it has downloaded them."""
    folder, hashed = folder_of(model), cache(_hash)
    former = [folder / "config.json", *sorted(folder.glob("model*.safetensors"))]
    vocabulary = _matching(folder, VOCABULARY) or _matching(
        folder, (*OLDER_VOCABULARY, *getattr(tokenizer, "vocab_files_names", {}).values())
    )
    others = [(file.relative_to(folder).as_posix(), hashed(file)) for file in _matching(folder, SETTINGS) + vocabulary]
    return Fingerprints(
        digest([hashed(file) for file in weight_files(model)], others, precision, quantize),
        digest([hashed(file) for file in former], precision, quantize),
    )


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})


def _hash(file: Path) -> str:
    # The hub's cache names large files by their SHA-256, which spares reading them again.
    if file.is_symlink() and re.fullmatch("[0-9a-f]{64}", name := file.readlink().name):
        return name
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
