"""Options that several commands share."""

import codecs
import functools
import importlib.util
import io
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click
from click.core import ParameterSource

from headstart.infra.settings import DEFAULT_MODELS, DEFAULT_URL, MAX_FUTURE_SECONDS, ModelSettings, default_data_dir
from headstart.schemas.errors import UnusableModel

if TYPE_CHECKING:
    from headstart.cli.stored import Stored
    from headstart.client import Client
    from headstart.ingest.files.context import Hints
    from headstart.schemas.config import Config

Command = TypeVar("Command", bound=Callable[..., Any])
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
DATA_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
RISK = click.FloatRange(0, 0.5, min_open=True)


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    variable = "HEADSTART_" + flag.split("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, **{"show_default": True, **settings})


class Amount(click.FloatRange):
    """click's own range lets `nan` through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def refuse_without(needed: str, *parameters: str) -> None:
    """Refuses flags that would do nothing. A variable is let through, since it may be set for another command."""
    context = click.get_current_context()
    for name in parameters:
        if context.get_parameter_source(name) == ParameterSource.COMMANDLINE:
            flag = next(each.opts[0] for each in context.command.params if each.name == name)
            raise click.UsageError(f"{flag} goes with {needed}")


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def add_all(command: Command) -> Command:
        for add in reversed(options):
            command = add(command)
        return command

    return add_all


def gathered(name: str, make: Callable[..., object], **options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Passes the command one argument, made of these options' values. They are keyed by their parameters' names."""

    def add_all(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**given: Any) -> Any:
            made = make(**{parameter: given.pop(parameter) for parameter in options})
            return command(**given, **{name: made})

        return together(*options.values())(cast(Command, gathering))

    return add_all


def _stored(data_dir: Path, redis: str | None, tenant: str) -> "Stored":
    from headstart.cli.stored import Stored
    from headstart.schemas.access import Grant
    from headstart.schemas.base import validated

    return Stored(data_dir, redis, validated(Grant, {"tenant": tenant, "scopes": ["read"]}).tenant)


def _hints(decimal: str | None, **given: Any) -> "Hints":
    from headstart.ingest.files.context import Hints

    return Hints(decimal=None if decimal is None else "," if decimal in ("comma", ",") else ".", **given)


def _encoding(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    try:
        io.TextIOWrapper(io.BytesIO(), value, errors="replace").read()
    except (LookupError, ValueError):
        raise click.BadParameter("give one such as utf-8, utf-16 or cp1251") from None
    return "utf-8-sig" if value and codecs.lookup(value).name == "utf-8" else value


def _comma_separated(_context: click.Context, _option: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [part.strip() for part in value.split(",")]


def listing(flag: str, help: str) -> Callable[[Command], Command]:
    return option(flag, metavar="A,B,…", callback=_comma_separated, help=help)


def _config(_context: click.Context, _option: click.Parameter, path: Path | None) -> "Config | None":
    from headstart.infra.settings_files import read_config

    return None if path is None else read_config(path)


@dataclass(frozen=True)
class Server:
    url: str
    api_key: str | None = field(default=None, repr=False)

    def connect(self) -> "Client":
        from headstart.client import Client

        return click.get_current_context().with_resource(Client(self.url, self.api_key))


api_key = option("--api-key", help="The server's. Better set as HEADSTART_API_KEY.")
server = gathered("server", Server, url=option("--url", default=DEFAULT_URL, help="The server."), api_key=api_key)
config = option("--config", type=FILE, callback=_config, help="A TOML file of keys, subscriptions and sessions.")
as_json = option("--json", "as_json", is_flag=True, help="Print JSON.")
hints = gathered(
    "hints",
    _hints,
    symbol=option("--symbol", help="The symbol of a file that names none, or the one to take from a file that does."),
    columns=option("--columns", help="Every column's field, as time,-,close, or some fields' columns, as close=Last."),
    dayfirst=option("--dayfirst/--monthfirst", default=None, help="How to read a date such as 11/5/2019."),
    timezone=option("--timezone", show_default="UTC", help="The zone of times that name none."),
    decimal=option("--decimal", type=click.Choice(["point", "comma", ".", ","]), help="The decimal mark."),
    price_scale=option("--price-scale", type=Amount(1e-12, 1e18), help="Divide the prices by this."),
    venue=option("--venue", help="The one to take from a file that has several venues' bars."),
    max_future_seconds=option(
        "--max-future-seconds",
        type=Amount(0),
        default=MAX_FUTURE_SECONDS,
        help="Skip rows that are dated further ahead of this machine's clock.",
    ),
    corrections=option("--corrections", is_flag=True, help="Of bars with one time, the later corrects the earlier."),
    encoding=option("--encoding", callback=_encoding, help="The text's, such as cp1251, if it is detected wrongly."),
    date_format=option("--date-format", help="The time column's form, as strptime takes it, such as %y%m%d."),
    wide=option(
        "--wide", is_flag=True, help="Each column of numbers holds the closes of the symbol that it is named after."
    ),
    adjusted=option(
        "--adjusted/--unadjusted",
        default=None,
        show_default="where it shows a split",
        help="Scale each bar to its adjusted close.",
    ),
)
text_hints = gathered(
    "hints",
    functools.partial(_hints, None),
    symbol=option("--symbol", help="The symbol of rows that name none."),
    columns=option("--columns", help="Every column's field, as label,text, or some fields' columns, as text=Sentence."),
    encoding=option("--encoding", callback=_encoding, help="The text's, such as cp1251, if it is detected wrongly."),
)
names = option("--names", metavar="LABEL=CHOICE,…", help="What the labels stand for, as 0=bad,1=neutral,2=good.")
replace_better = option("--replace", is_flag=True, help="Replace the one in use, even if that one is better.")
news_model = option(
    "--news-model",
    metavar="ID_OR_DIR",
    show_default="--model if that is given, else the largest SmolLM2 that there is memory for",
    help="The model that reads headlines.",
)
engine = together(
    option("--engine", metavar="URL", multiple=True, help="Run --model on this llama.cpp, vLLM or SGLang. Repeatable."),
    option("--engine-key", help="Its API key. Better set as HEADSTART_ENGINE_KEY."),
)
standing = option("--standing", type=FILE, help="Standing queries by name, for every session, as JSON or TOML.")
profile = option(
    "--profile",
    "profile_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A profile, as JSON or TOML. CONFIG#NAME takes one from a config file.",
)
calendar = option("--calendar", help="The profile's trading days: an exchange such as XNYS, or 24/7.")
choices = listing("--choices", "Restrict the answer to these.")
about = option(
    "--about",
    type=click.Choice(["window", "headline"]),
    default="window",
    help="The prices, or the newest headline alone.",
)
rule = option(
    "--rule",
    type=click.Choice(["trend", "volatility", "volume", "range"]),
    help="Label windows by arithmetic: up,down[,flat]; rising,falling; rising,falling; high,low.",
)
max_tokens = option("--max-tokens", type=int, help="Bound a free-text answer.")
data_dir = option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_data_dir,
    show_default="your user data folder",
    help="Where calibrations, lessons and the embedded store are kept.",
)
stored = gathered(
    "stored",
    _stored,
    data_dir=data_dir,
    redis=option("--redis", metavar="URL", help="The servers' Redis, if they have one."),
    tenant=option("--tenant", default="default", help="Whose lessons, labels and audits these are."),
)
arithmetic = option(
    "--precision",
    type=click.Choice(["int16", "float32"]),
    default="int16",
    help="The arithmetic and the cache on a CPU. float32 is exact, at half the speed and twice the cache.",
)
precision = together(
    arithmetic,
    option(
        "--quantize",
        type=click.Choice(["int4", "cpu-int8", "nf4", "int8"]),
        help="Quantize the weights on loading: int4 for the fused GPU kernel, cpu-int8 for the compiled decoder, "
        "or nf4 and int8 through bitsandbytes.",
    ),
    option(
        "--pool-mb",
        type=Amount(0, min_open=True),
        show_default="up to two thirds of the memory on a CPU, 70% of a GPU's free memory",
        help="The most that the KV pool may take.",
    ),
    option(
        "--general", is_flag=True, help="Run transformers' own model code, without the compiled decoder or CUDA graphs."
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


def model_settings(given: dict[str, Any], pool_mb: float | None) -> ModelSettings:
    """Takes the values of the `model` options, and the command's own default for --pool-mb."""
    return replace(ModelSettings(**given), pool_mb=given["pool_mb"] or pool_mb)


def need_engine() -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise UnusableModel(
            'this runs the model, which needs torch: in a clone of headstart, `pip install ".[worker]"`'
        )
