"""Describes the public surface of today's code, in sections of items."""

import asyncio
import inspect
import json
import pkgutil
import tomllib
import typing
from collections import abc
from pathlib import Path

import click
from pydantic import TypeAdapter

import headstart.client
from tests.compatibility.live_surface import live_surface
from tests.compatibility.shapes import of_schema
from tests.support.api import CONFIG

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
CALLED_BY_SYNTAX = "__init__", "__enter__", "__exit__", "__aenter__", "__aexit__"
# No public route replies with these.
INTERNAL_ERRORS = "not_owner", "unusable_model"


def public_surface(release, model, scratch):
    """The server that this starts takes its calibrations from the release's folder."""
    live = asyncio.run(live_surface(release, model, scratch))
    script = tomllib.loads(PYPROJECT.read_text())["project"]["scripts"]["headstart"]
    return live | {
        "client": _client(),
        "commands": _command("headstart", pkgutil.resolve_name(script)),
        "config": _type("config", type(CONFIG), sent=True),
        "errors": _errors(headstart.client.HeadstartError) | live["errors"],
    }


def _type(name, kind, *, sent):
    schema = TypeAdapter(kind).json_schema()
    return of_schema(name, schema, schema, sent=sent)


def _client():
    items = {}
    for name in headstart.client.__all__:
        exported = getattr(headstart.client, name)
        if name in ("Client", "AsyncClient"):
            items |= _calls(name, exported)
        elif name in ("Profile", "Query"):
            items |= _type(name, exported, sent=True)
        elif name in ("Answer", "AnswerEvent", "Event"):
            items |= _type(name, exported, sent=False)
        else:
            items[name] = {}
    return items


def _calls(class_name, kind):
    items = {class_name: {}}
    items |= {f"{class_name} {name}": {} for name in vars(kind("http://127.0.0.1", "")) if not name.startswith("_")}
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if name.startswith("_") and name not in CALLED_BY_SYNTAX:
            continue
        call, hints = f"{class_name} {name}", typing.get_type_hints(method, include_extras=True)
        items[call] = {"async": inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)}
        for position, parameter in enumerate(list(inspect.signature(method).parameters.values())[1:]):
            items |= _parameter(call, position, parameter, hints)
        # The two clients return the same things, so once is enough.
        if class_name == "Client" and not name.startswith("_"):
            result = hints["return"]
            if typing.get_origin(result) in (abc.Generator, abc.Iterator):
                result = typing.get_args(result)[0]
            items |= _type(f"{call} ->", result, sent=False)
    return items


def _parameter(call, position, parameter, hints):
    if parameter.kind is parameter.VAR_POSITIONAL:
        return {f"{call} *": {"position": position}}
    if parameter.kind is parameter.VAR_KEYWORD:
        (options,) = typing.get_args(hints[parameter.name])
        return {f"{call} {name}": {"keyword": True} for name in typing.get_type_hints(options)}
    facts = {"required": True} if parameter.default is parameter.empty else {"default": repr(parameter.default)}
    if parameter.kind is not parameter.KEYWORD_ONLY:
        facts["position"] = position
    if parameter.kind is not parameter.POSITIONAL_ONLY:
        facts["keyword"] = True
    return {f"{call} {parameter.name}": facts}


def _command(name, command):
    items, context = {name: {}}, click.Context(command)
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for parameter in command.params:
        flags = [f"#{arguments.index(parameter) + 1}"] if parameter in arguments else parameter.opts
        for flag in flags + parameter.secondary_opts:
            items[f"{name} {flag}"] = _option(parameter.to_info_dict())
    for inner in command.list_commands(context) if isinstance(command, click.Group) else ():
        items |= _command(f"{name} {inner}", command.get_command(context, inner))
    return items


def _option(info):
    facts = {key: info[key] for key in ("envvar", "required", "multiple") if info[key]}
    facts["nargs"] = 0 if info.get("is_flag") else info["nargs"]
    # A default that is computed, such as the data folder, differs between machines.
    if info["default"] is not None and not callable(info["default"]):
        facts["default"] = info["default"]
    limits = {"choices": "values", "min": "minimum", "max": "maximum"}
    facts |= {fact: info["type"][key] for key, fact in limits.items() if info["type"].get(key) is not None}
    return json.loads(json.dumps(facts, default=str))


def _errors(kind):
    items = {} if kind.code in INTERNAL_ERRORS else {kind.code: {"status": kind.status}}
    for subclass in kind.__subclasses__():
        items = _errors(subclass) | items
    return items
