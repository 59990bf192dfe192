"""Finds the files of a Hugging Face model."""

from pathlib import Path

import orjson
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.hub import cached_file

from headstart.schemas.errors import UnusableModel


def folder_of(model: str) -> Path:
    if Path(model).is_dir():
        if not Path(model, "config.json").is_file():
            raise UnusableModel("that folder has no config.json")
        return Path(model)
    if model.startswith((".", "/", "~")):
        raise UnusableModel("there is no such folder")
    return Path(str(cached_file(model, "config.json"))).parent


def weight_names(model: str) -> list[str]:
    """Lists the files that transformers reads the weights from, in its order of preference."""
    config = orjson.loads((folder_of(model) / "config.json").read_bytes())
    named = config.get("transformers_weights")
    for name in [named] if named else [SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME]:
        if found := cached_file(model, name, _raise_exceptions_for_missing_entries=False):
            if not name.endswith(".index.json"):
                return [name]
            return sorted(set(orjson.loads(Path(found).read_bytes())["weight_map"].values()))
    raise UnusableModel("it has no weights in safetensors files")


def weight_files(model: str) -> list[Path]:
    """Gives the weights' paths, and downloads any file that is not here yet."""
    return [Path(str(cached_file(model, name))) for name in weight_names(model)]
