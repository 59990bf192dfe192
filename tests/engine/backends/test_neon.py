"""The compiled decoder for Arm, under emulation.

SSE2 has vectors as wide as NEON's, so both read the same weights, and other tests hold SSE2 to plain transformers.
"""

import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from headstart.engine.backends.cpu.compiler import FLAGS
from tests.support.servers import require

pytestmark = [pytest.mark.slow, pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm runs the other tests")]
SIZES = "GROUP=64 LAYERS=2 HIDDEN=72 HEADS=4 KEY_HEADS=2 HEAD_SIZE=16 SCALING=0.25f EPSILON=1e-5f STRIDE=144"


def logits(folder, compiler, weights, emulator=()):
    defined = [
        f"-D{each}" for each in (*SIZES.split(), f"WEIGHTS={weights}", f"INTEGER_CACHE={weights != 'BFLOAT16':d}")
    ]
    source = Path(__file__).with_name("random_pass.c")
    subprocess.run([*compiler.split(), *FLAGS, *defined, "-static", source, "-o", folder / "pass", "-lm"], check=True)
    return np.array(subprocess.check_output([*emulator, folder / "pass"]).split(), np.float32)


@pytest.mark.parametrize(
    ("compiler", "weights"),
    [
        *(("aarch64-linux-gnu-gcc", weights) for weights in ("INT16", "INT8", "BFLOAT16")),
        ("clang --target=aarch64-linux-gnu", "INT16"),
    ],
)
def test_neon_gives_what_sse2_does(tmp_path, compiler, weights):
    require("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")
    require("qemu-aarch64", "qemu-user")
    require(compiler.split()[0], "clang")
    expected = logits(tmp_path, "cc -march=x86-64", weights)
    assert np.ptp(expected) > 5
    np.testing.assert_allclose(logits(tmp_path, compiler, weights, ["qemu-aarch64"]), expected, 0, 0.01)
