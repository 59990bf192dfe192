"""A Hugging Face model's checkpoint: its files, their download, and the class of transformers that loads it."""

import io
import logging
import sys
from pathlib import Path
from typing import Any

import orjson
import transformers
from tqdm import tqdm
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.hub import cached_file

from headstart.schemas.errors import UnusableModel

log = logging.getLogger(__name__)

LOG_SECONDS = 5

_bars: dict[str, Any] = {}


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
        if found := _file(model, name, _raise_exceptions_for_missing_entries=False):
            if not name.endswith(".index.json"):
                return [name]
            return sorted(set(orjson.loads(Path(found).read_bytes())["weight_map"].values()))
    raise UnusableModel("it has no weights in safetensors files")


def weight_files(model: str) -> list[Path]:
    """Gives the weights' paths, and downloads any file that is not here yet."""
    return [Path(str(_file(model, name))) for name in weight_names(model)]


def download_of(model: str) -> tuple[int, int] | None:
    """Gives the bytes that have come and the size of the file, while one of this model's is being downloaded."""
    bar = _bars.get(model)
    return (bar.n, bar.total) if bar is not None and bar.total else None


def _file(model: str, name: str, **options: Any) -> str | None:
    class Bar(tqdm):  # type: ignore[type-arg]
        """A progress bar that a log can show. The hub's own is drawn only on a terminal."""

        def __init__(self, **given: Any) -> None:
            given |= {"desc": f"downloading {model}", "bar_format": None}
            # Some downloads have a second bar, for writing the file.
            self._first = not given.get("position")
            self._logged = not sys.stderr.isatty() and log.isEnabledFor(logging.INFO)
            if not sys.stderr.isatty():
                given |= {"mininterval": LOG_SECONDS, "ncols": 120, "file": io.StringIO() if self._logged else None}
            super().__init__(**given)

        def display(self, msg: str | None = None, pos: int | None = None) -> Any:
            if self._first:
                _bars[model] = self
                if self._logged:
                    log.info("%s", self)
            return super().display(msg, pos)

    try:
        path: str | None = cached_file(model, name, tqdm_class=Bar, **options)
        return path
    finally:
        _bars.pop(model, None)


def auto_class(config: Any) -> Any:
    """Picks the class that loads a checkpoint. A model that also sees images may have none for text alone."""
    for_text = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    with_images = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if type(config) not in for_text and type(config) in with_images and not config.is_encoder_decoder:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def quantized_by(config: Any) -> str | None:
    """Names the method of a checkpoint that is quantized already."""
    if not (stated := getattr(config, "quantization_config", None)):
        return None
    # Early checkpoints of bitsandbytes name none.
    return str(stated.get("quant_method", "bitsandbytes"))
