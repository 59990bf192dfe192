"""A tiny model that is the same to the byte under any version of any library.

A calibration is stored under a hash of config.json and the weights. Never change this model: the recorded
calibrations would no longer apply to it.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np

FILES = Path(__file__).with_name("model")
EMBEDDER = "embedder"
SHA256 = "e23eb4f9bf297897c183abb9bc50c7a1107996a8847124e94737e34c4b794fbd"
LAYER = {
    "input_layernorm": (32,),
    "self_attn.q_proj": (32, 32),
    "self_attn.k_proj": (16, 32),
    "self_attn.v_proj": (16, 32),
    "self_attn.o_proj": (32, 32),
    "post_attention_layernorm": (32,),
    "mlp.gate_proj": (64, 32),
    "mlp.up_proj": (64, 32),
    "mlp.down_proj": (32, 64),
}
SHAPES = {
    "model.embed_tokens": (395, 32),
    **{f"model.layers.{layer}.{name}": shape for layer in range(2) for name, shape in LAYER.items()},
    "model.norm": (32,),
    "lm_head": (395, 32),
}
# Two channels of the hidden state are set by hand.
AFTER_WENT, SIGN = 0, 1


def save_model(folder):
    shutil.copytree(FILES, folder)
    weights = {name: noise(name, shape) for name, shape in SHAPES.items()}
    _teach_the_trend(weights, json.loads((FILES / "tokenizer.json").read_bytes())["model"]["vocab"])
    (folder / "model.safetensors").write_bytes(safetensors({f"{name}.weight": each for name, each in weights.items()}))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.iterdir()))).hexdigest()
    assert digest == SHA256, f"this is not the model that the releases were recorded with: {digest}"
    return str(folder)


def save_embedder(folder):
    """The same model can embed notes, given a token to pad with. It is in float32, as the default embedder is."""
    save_model(folder)
    for name, more in (("tokenizer_config.json", {"pad_token": "<|im_end|>"}), ("config.json", {"dtype": "float32"})):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | more))


def noise(name, shape):
    if len(shape) == 1:
        return np.ones(shape, "<f4")
    stream = hashlib.shake_128(name.encode()).digest(shape[0] * shape[1])
    return np.frombuffer(stream, np.int8).reshape(shape).astype("<f4") / 512


def _teach_the_trend(weights, vocabulary):
    """One head weighs the prompt's plus signs against its minus signs, which is enough to earn a certificate."""
    embedding, head = weights["model.embed_tokens"], weights["lm_head"]
    plus, minus = vocabulary["+"], vocabulary["-"]
    went, up, down, yes, no = (vocabulary[f"Ġ{word}"] for word in ("went", "up", "down", "yes", "no"))
    for name, weight in weights.items():
        if name.endswith(("o_proj", "down_proj")):
            weight[[AFTER_WENT, SIGN]] = 0
    embedding[:, [AFTER_WENT, SIGN]] = 0
    embedding[went, AFTER_WENT] = 2
    embedding[[plus, minus], SIGN] = 4, -4
    query, value, output = (weights[f"model.layers.0.self_attn.{name}_proj"] for name in "qvo")
    query[:8] = 0
    value[0] = 0
    value[0, SIGN] = 1
    output[SIGN, 0] = 32
    head[[up, down], AFTER_WENT] = 4
    head[[up, down, yes, no], SIGN] = 1, -1, 1, -1


def safetensors(weights, dtype="BF16"):
    """bfloat16 is the upper half of a float32, and holds all these values exactly."""
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name, weight in weights.items():
        data = (weight.view("<u2")[..., 1::2] if dtype == "BF16" else weight).tobytes()
        span = len(body), len(body) + len(data)
        header[name] = {"dtype": dtype, "shape": weight.shape, "data_offsets": span}
        body += data
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + body
