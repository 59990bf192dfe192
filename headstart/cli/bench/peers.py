"""`bench peers`: compares headstart with other engines on the same prompts."""

import shutil
from contextlib import ExitStack, closing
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
    help="The same weights for llama.cpp, which is then raced at its fastest settings. Give F16 and Q8_0.",
)
@option("--llama-server", default="llama-server", help="llama.cpp's server, for --gguf.")
@option("--no-transformers", is_flag=True, help="Leave out plain transformers.")
@context
@option("--rounds", type=COUNT, default=16, help="Each adds a bar.")
@common
def peers(
    urls: dict[str, str],
    gguf: tuple[Path, ...],
    llama_server: str,
    no_transformers: bool,
    context: int,
    rounds: int,
    as_json: bool,
    **model: Any,
) -> None:
    """Race plain transformers, llama.cpp, and any server with /v1/completions that runs the same weights."""
    from headstart.bench.peers import arithmetic, comparison, llama_cpp
    from headstart.bench.peers.engines import ServerPeer, TransformersPeer

    if gguf and not shutil.which(llama_server):
        raise Unavailable(f"there is no program {llama_server!r}: build llama.cpp, and name its --llama-server")
    with ExitStack() as stack:
        rivals: dict[str, Peer] = {name: stack.enter_context(closing(ServerPeer(url))) for name, url in urls.items()}
        rig, tables = stack.enter_context(started_rig(model)), {}
        comparison.prepare(rig, context)
        for file in gguf:
            note(f"Trying llama.cpp's settings for {file.name}")
            best, tables[f"llama.cpp's settings for {file.name}"] = llama_cpp.at_its_best(
                llama_server, file, comparison.standing_prompts(rig), stack
            )
            rivals |= best
        if not no_transformers:
            rivals["transformers"] = TransformersPeer(model["model"])
        with progress("Timing", rounds, "rounds") as advance:
            tables |= comparison.measure(rig, rivals, arithmetic.limit_for(model["model"]), rounds, advance)
    show(tables, as_json)
