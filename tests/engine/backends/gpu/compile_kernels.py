"""Compiles, for the GPU that is named, every kernel that passes of a few sizes launch. It needs no GPU.

Prints a line for each: its name, its shared memory, and whether it uses the matrix units.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction, mangle_type

from headstart.bench.speed.gpu import Shape, random_network
from headstart.engine.backends.attention import IMPLEMENTATION
from headstart.engine.backends.general import probe_layers
from headstart.engine.backends.gpu import attention, fused
from headstart.engine.cache.pool import KVPool

CAPABILITY = int(sys.argv[1])
SIZES = {"hidden_size": 1024, "intermediate_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 1}
TILES = "ROWS", "MORE_ROWS", "COLUMNS"
seen = set()


def compile_instead(kernel, *arguments, grid, warmup, **named):
    options = {name: named.pop(name) for name in ("num_warps", "num_stages") if name in named}
    given = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    key = kernel.__name__, *(given.get(name) for name in TILES), *options.values()
    if key in seen:
        return
    seen.add(key)
    fixed = {each.name: given[each.name] for each in kernel.params if each.is_constexpr or given[each.name] is None}
    types = {name: "constexpr" if name in fixed else mangle_type(given[name]) for name in kernel.arg_names}
    sizes = {each.name for each in kernel.params if types[each.name] == "i32" and not each.do_not_specialize}
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, (name, kind) in enumerate(types.items())
        if kind[0] == "*" or (name in sizes and given[name] % 16 == 0)
    }
    source = triton.compiler.ASTSource(kernel, types, fixed, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", CAPABILITY, 32), options)
    print(kernel.__name__, compiled.metadata.shared, "mma" in compiled.asm["ptx"])


network = random_network(
    Shape(SIZES | {"num_hidden_layers": 1, "vocab_size": 64}, "int4", {}), torch.device("cpu"), torch.bfloat16
)
network.set_attn_implementation(IMPLEMENTATION)
pool = KVPool(probe_layers(network).layers, 64, network.device)
JITFunction.run = compile_instead
attention.processors = lambda _: 108
one_pass = fused.FusedPass(network, pool, 1024)
for size in (1, 48, 192, 1024):
    one_pass.step(size, adapted=True)
