"""Starts the server of llama.cpp, or of its fork ik_llama.cpp, and lists the settings that are worth a trial."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch

from headstart.bench.peers.engines import ServerPeer
from headstart.infra.settings import DEFAULT_HOST
from headstart.local.processes import answering

SETTINGS = {
    "llama.cpp": (
        "-np 1 -fa off",
        "-np 1 -fa off -ctk bf16 -ctv bf16",
        "-np 1 -fa off -ctk f32 -ctv f32",
        "-np 1 -fa on",
        "-np 1 -fa on -ctk f32 -ctv f32",
        "-np 8 -fa on",
    ),
    "ik_llama.cpp": (
        "-np 1 -rtr -thp",
        "-np 1 -rtr -thp -ctk bf16 -ctv bf16",
        "-np 1 -rtr -thp -ctk q8_0 -ctv q8_0",
        "-np 1 -rtr -thp -ctk q8_0 -ctv q8_0 -mqkv",
        "-np 1 -rtr -ctk q8_0 -ctv q8_0",
        "-np 1 -rtr -thp -fa off",
    ),
}


def name_of(program: str) -> str:
    """Only the fork can repack weights as it loads them."""
    shown = subprocess.run([program, "--help"], capture_output=True, check=False)
    return "ik_llama.cpp" if b"--run-time-repack" in shown.stdout + shown.stderr else "llama.cpp"


@contextmanager
def started(program: str, weights: Path, context: int, settings: str) -> Iterator[ServerPeer]:
    """`context` is for each slot. The prompt cache in host memory is off: saving to it only costs time here."""
    # ik_llama.cpp cannot bind a port that `free_port` holds for it.
    with socket.create_server((DEFAULT_HOST, 0)) as probe:
        port = probe.getsockname()[1]
    flags = settings.split()
    url, slots = f"http://{DEFAULT_HOST}:{port}", int(flags[flags.index("-np") + 1])
    flags += ["-t", str(torch.get_num_threads()), "-c", str(context * slots), "-cram", "0"]
    arguments = [program, "-m", weights, "--host", DEFAULT_HOST, "--port", port, *flags]
    with answering(arguments, f"{url}/health"), closing(ServerPeer(url)) as peer:
        yield peer
