"""Compiles decoder.c for this CPU and one model's sizes, and keeps the result in the user's cache."""

import ctypes
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from headstart.schemas.base import digest

SOURCE = Path(__file__).with_name("decoder.c")
# Every 64-bit Arm has the NEON that is used, and some of Apple's compilers know no `native`.
TARGET = "-march=armv8-a" if platform.machine() in ("arm64", "aarch64") else "-march=native"
# Without the last, GCC for Arm loads so far ahead that the sums leave the registers. Clang ignores it.
FLAGS = ["-O3", "-pthread", "-D_GNU_SOURCE", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-fno-schedule-insns"]


class NotCompiled(Exception):
    """The model has to run on the general path."""


def cache_folder() -> Path:
    return user_cache_path("headstart")


def load_library(sizes: Mapping[str, object], source: Path = SOURCE) -> ctypes.CDLL:
    # A target in CC, such as `gcc -march=x86-64-v3`, holds the decoder to that instruction set.
    target = [] if "-march=" in os.environ.get("CC", "") else [TARGET]
    flags = [*target, *FLAGS, *(f"-D{name}={value}" for name, value in sizes.items())]
    # Every macro is part of the name: the compiler's version, the CPU's features and the sizes among them.
    name = digest(flags, _run_compiler(*flags, "-E", "-dD", "-P", str(source))) + ".so"
    cached = cache_folder() / "decoders" / name
    with suppress(OSError):
        return ctypes.CDLL(str(cached))
    try:
        with tempfile.TemporaryDirectory(dir=_writable(cached.parent)) as folder:
            built = Path(folder, name)
            _run_compiler(*flags, "-shared", str(source), "-o", str(built), "-lm")
            library = ctypes.CDLL(str(built))
            with suppress(OSError):
                built.replace(cached)
            return library
    except OSError as error:
        raise NotCompiled(str(error)) from error


def _writable(folder: Path) -> Path | None:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if folder.is_dir() and os.access(folder, os.W_OK) else None


def _run_compiler(*arguments: str) -> str:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    try:
        return subprocess.run([*compiler, *arguments], capture_output=True, text=True, check=True).stdout
    except OSError as error:
        raise NotCompiled(f"there is no C compiler {compiler[0]!r}: install gcc, or name one in CC") from error
    except subprocess.CalledProcessError as error:
        raise NotCompiled(f"{compiler[0]} failed: {' '.join(error.stderr.split())[:300]}") from error
