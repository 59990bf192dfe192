"""`bench peers`: compares headstart with other engines on the same prompts."""

import importlib.util
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli.bench.shared import COUNT, common, context, peer_urls, show, started_rig
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.infra.process.cores import SHORT_SPINS
from headstart.schemas.errors import Unavailable

if TYPE_CHECKING:
    from headstart.bench.peers.engines import Peer


GGUF = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@peer_urls
@option(
    "--gguf",
    type=GGUF,
    multiple=True,
    help="The same weights as GGUF, which each --llama-server races at its fastest settings. Give BF16, F16 and Q8_0.",
)
@option(
    "--llama-server",
    multiple=True,
    default=["llama-server"],
    help="Of llama.cpp or ik_llama.cpp, for --gguf. Repeatable.",
)
@option("--openvino", type=GGUF, multiple=True, help="The same weights as GGUF, in F16 or Q8_0, for OpenVINO GenAI.")
@option("--no-transformers", is_flag=True, help="Leave out plain transformers.")
@context
@option("--rounds", type=COUNT, default=16, help="Each adds a bar.")
@common
def peers(
    urls: dict[str, str],
    gguf: tuple[Path, ...],
    llama_server: tuple[str, ...],
    openvino: tuple[Path, ...],
    no_transformers: bool,
    context: int,
    rounds: int,
    as_json: bool,
    **model: Any,
) -> None:
    """Race transformers, llama.cpp, ik_llama.cpp, OpenVINO, and any server with /v1/completions."""
    # The peers' threads wait as they were built to. Our server sets these again for itself.
    for name, _ in SHORT_SPINS.items() & os.environ.items():
        del os.environ[name]
    from headstart.bench.peers import arithmetic, comparison, llama_cpp, trials
    from headstart.bench.peers import openvino as genai
    from headstart.bench.peers.engines import ServerPeer, TransformersPeer

    if gguf and (missing := [program for program in llama_server if not shutil.which(program)]):
        raise Unavailable(f"there is no program {missing[0]!r}: build llama.cpp, and name its --llama-server")
    if openvino and not importlib.util.find_spec("openvino_genai"):
        raise Unavailable("--openvino needs OpenVINO GenAI: pip install openvino-genai")
    with ExitStack() as stack:
        rivals: dict[str, Peer] = {name: stack.enter_context(closing(ServerPeer(url))) for name, url in urls.items()}
        rig, tables = stack.enter_context(started_rig(model)), {}
        comparison.prepare(rig, context)
        prompts = comparison.standing_prompts(rig)

        def enter(name: str, start: trials.Start, tried: Sequence[str]) -> None:
            note(f"Trying the settings of {name}")
            best, tables[f"The settings of {name}"] = trials.at_its_best(start, tried, prompts, stack)
            rivals.update({f"{name} {settings}": peer for settings, peer in best.items()})

        for program, file in product(llama_server, gguf):
            start = partial(llama_cpp.started, program, file, 2 * len(prompts[0]))
            enter(f"{(name := llama_cpp.name_of(program))} {file.stem}", start, llama_cpp.SETTINGS[name])
        for file in openvino:
            enter(f"OpenVINO {file.stem}", partial(genai.started, file), genai.SETTINGS)
        if not no_transformers:
            rivals["transformers"] = TransformersPeer(model["model"])
        limit = arithmetic.limit_for(model["model"], model["precision"])
        with progress("Timing", rounds, "rounds") as advance:
            tables |= comparison.measure(rig, rivals, limit, rounds, advance)
        tables |= comparison.beside_a_busy_core(rig, rounds)
    show(tables, as_json)
