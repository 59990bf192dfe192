"""A kernel can be right in the interpreter, and still not compile or not fit a card."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

PRODUCTS = {"int4_product", "attend", "times_a", "add_times_b"}


@pytest.mark.parametrize(("capability", "shared_kb"), [(80, 163), (89, 99), (90, 227)])
def test_every_kernel_compiles_and_fits_its_shared_memory(tmp_path, capability, shared_kb):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    # As a script, since importing the package of the tests turns the interpreter on.
    script = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, script, str(capability)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    names, shared, matrix_units = zip(*map(str.split, done.stdout.splitlines()), strict=True)
    assert set(names) == PRODUCTS | {"merge", "add_and_norm", "rotate_and_store", "gated_silu"}
    assert max(map(int, shared)) <= shared_kb * 1024
    assert {name for name, used in zip(names, matrix_units, strict=True) if used == "True"} == PRODUCTS
