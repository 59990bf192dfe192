"""Reads the files in which users write profiles, standing queries, mappings and configs."""

import json
import tomllib
from pathlib import Path
from typing import Any

import orjson

from headstart.schemas.base import validated
from headstart.schemas.config import Config
from headstart.schemas.errors import InvalidInput
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.schemas.sessions import SessionDefaults
from headstart.sessions.expressions.checks import check_standing


def read_settings(path: Path) -> Any:
    """TOML or JSON: by the file's name, or else by its first character."""
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace")
    toml = path.suffix == ".toml" or (path.suffix != ".json" and not text.lstrip().startswith("{"))
    try:
        if "\ufffd" in text:
            raise ValueError("save it as UTF-8")
        return tomllib.loads(text) if toml else orjson.loads(text)
    except ValueError as error:
        raise InvalidInput(f"{path} is not valid {'TOML' if toml else 'JSON'}: {error}") from None


def read_standing(path: Path | None) -> dict[str, StandingQuery]:
    return validated(SessionDefaults, {"standing": read_settings(path) if path else {}}, str(path)).standing


def read_profile(path: Path | None, **overrides: object) -> Profile:
    config, _, name = str(path).rpartition("#")
    if path and config and not path.exists():
        if name not in (profiles := read_config(Path(config)).profiles):
            raise InvalidInput(f"{config} has no [profiles.{name}]")
        fields = profiles[name].model_dump(exclude_unset=True)
    else:
        fields = read_settings(path) if path else {}
    validated(Profile, fields, str(path))
    return validated(Profile, fields | {name: value for name, value in overrides.items() if value is not None})


def read_config(path: Path) -> Config:
    config = validated(Config, read_settings(path), str(path))
    try:
        check_standing(config.standing, config.standing)
        for declared in config.sessions.values():
            defaults = config.defaults(declared)
            check_standing(defaults.standing, declared.standing, (defaults.profile or Profile()).trend_choices)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    return config
