"""Options that several commands share."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from headstart.infra.settings import DEFAULT_MODELS, DEFAULT_URL, default_data_dir
from headstart.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from headstart.client import Client
    from headstart.schemas.profile import Profile

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "HEADSTART_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, **{"show_default": True, **settings})


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add_all(command: Command) -> Command:
        for add in reversed(options):
            command = add(command)
        return command

    return add_all


def _comma_separated(_context: click.Context, _option: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [part.strip() for part in value.split(",")]


def listing(flag: str, help: str) -> Callable[[Command], Command]:
    return option(flag, metavar="A,B,…", callback=_comma_separated, help=help)


def _host_and_port(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    for broker in [] if value is None else value.split(","):
        host, _, port = broker.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 2**16:
            raise click.BadParameter("give HOST:PORT, such as 127.0.0.1:9092")
    return value


url = option("--url", default=DEFAULT_URL, help="The server.")
as_json = option("--json", "as_json", is_flag=True, help="Print JSON.")
kafka = option("--kafka", metavar="HOST:PORT", callback=_host_and_port, help="A Kafka broker.")
symbol = option("--symbol", help="The symbol of a file that names none, or the one to take from a file that does.")
profile = option("--profile", "profile_file", type=FILE, help="A profile, as JSON or TOML.")
choices = listing("--choices", "Restrict the answer to these.")
max_tokens = option("--max-tokens", type=int, help="Bound a free-text answer.")
data_dir = option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_data_dir,
    show_default="your user data folder",
    help="Where calibrations and the embedded store are kept.",
)
precision = together(
    option("--quantize", type=click.Choice(["nf4", "int8"]), help="Load the weights through bitsandbytes."),
    option(
        "--pool-mb",
        type=click.FloatRange(0, min_open=True),
        show_default="1024 on CPU, 70% of a GPU's free memory",
        help="The size of the KV pool.",
    ),
    option(
        "--general",
        is_flag=True,
        help="Run transformers' own model code, without the compiled decoder or CUDA graphs.",
    ),
)
model = together(
    option(
        "--model",
        metavar="ID_OR_DIR",
        show_default=f"{DEFAULT_MODELS['cpu']} on CPU, {DEFAULT_MODELS['cuda']} on a GPU",
        help="A Hugging Face causal model.",
    ),
    precision,
)


def connect(server: str) -> "Client":
    from headstart.client import Client

    return click.get_current_context().with_resource(Client(server))


def read_settings(path: Path) -> Any:
    """JSON, or TOML if the file's name says so."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text) if path.suffix == ".toml" else json.loads(text)
    except ValueError as error:
        raise InvalidInput(f"{path} is not valid {'TOML' if path.suffix == '.toml' else 'JSON'}: {error}") from None


def read_profile(path: Path | None, **overrides: int | None) -> "Profile":
    from headstart.schemas.base import validated
    from headstart.schemas.profile import Profile

    fields = read_settings(path) if path else {}
    validated(Profile, fields, str(path))
    return validated(Profile, fields | {name: value for name, value in overrides.items() if value is not None})
