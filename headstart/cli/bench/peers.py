"""`bench peers`: compares headstart with other engines on the same prompts."""

import shutil
from contextlib import ExitStack, closing
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from headstart.cli.bench.shared import COUNT, common, context, peer_urls, show, started_rig
from headstart.cli.display import note, progress
from headstart.cli.options import option
from headstart.schemas.errors import Unavailable

if TYPE_CHECKING:
    from headstart.bench.peers.engines import Peer


@click.command()
@peer_urls
@option(
    "--gguf",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="The same weights as GGUF, which each --llama-server races at its fastest settings. Give BF16, F16 and Q8_0.",
)
@option(
    "--llama-server",
    multiple=True,
    default=["llama-server"],
    help="Of llama.cpp or ik_llama.cpp, for --gguf. Repeatable.",
)
@option("--no-transformers", is_flag=True, help="Leave out plain transformers.")
@context
@option("--rounds", type=COUNT, default=16, help="Each adds a bar.")
@common
def peers(
    urls: dict[str, str],
    gguf: tuple[Path, ...],
    llama_server: tuple[str, ...],
    no_transformers: bool,
    context: int,
    rounds: int,
    as_json: bool,
    **model: Any,
) -> None:
    """Race plain transformers, llama.cpp, ik_llama.cpp, and any server with /v1/completions, on the same weights."""
    from headstart.bench.peers import arithmetic, comparison, llama_cpp
    from headstart.bench.peers.engines import ServerPeer, TransformersPeer

    if gguf and (missing := [program for program in llama_server if not shutil.which(program)]):
        raise Unavailable(f"there is no program {missing[0]!r}: build llama.cpp, and name its --llama-server")
    with ExitStack() as stack:
        rivals: dict[str, Peer] = {name: stack.enter_context(closing(ServerPeer(url))) for name, url in urls.items()}
        rig, tables = stack.enter_context(started_rig(model)), {}
        comparison.prepare(rig, context)
        for program, file in product(llama_server, gguf):
            title = f"{llama_cpp.name_of(program)}'s settings for {file.name}"
            note(f"Trying {title}")
            best, tables[title] = llama_cpp.at_its_best(program, file, comparison.standing_prompts(rig), stack)
            rivals |= best
        if not no_transformers:
            rivals["transformers"] = TransformersPeer(model["model"])
        limit = arithmetic.limit_for(model["model"], model["precision"])
        with progress("Timing", rounds, "rounds") as advance:
            tables |= comparison.measure(rig, rivals, limit, rounds, advance)
        tables |= comparison.beside_a_busy_core(rig, rounds)
    show(tables, as_json)
