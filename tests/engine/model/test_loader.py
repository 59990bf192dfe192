import json
import shutil
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file

from headstart.engine.backends import packed_linear
from headstart.engine.model import loader
from headstart.schemas.errors import UnusableModel
from tests.support.models import (
    SIZES,
    assert_equals_fresh,
    fresh_logits,
    load,
    readings,
    save_tiny_model,
    tiny_tokenizer,
)

SLIDING = {"sliding_window": 12}


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {}),
        ("qwen2", {}),
        ("qwen3", {}),
        ("mistral", SLIDING),
        ("phi3", SLIDING),
        ("gemma2", SLIDING | {"attn_logit_softcapping": 2.0}),
        ("gemma3_text", SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}),
        ("granite", {}),
        ("olmo2", {}),
        ("gpt2", {}),
    ],
)
def test_cached_logits_equal_a_fresh_pass(tmp_path, architecture, settings):
    folder = save_tiny_model(tmp_path, architecture, **settings)
    for ids, reading in readings(load(folder, general=True)):
        assert_equals_fresh(folder, ids, reading.top_logits)


def packed_layers(model):
    return sum(isinstance(each, packed_linear.PackedLinear) for each in model.runner.decoder.network.modules())


def test_weights_are_packed_only_where_that_loses_nothing(tmp_path, tiny):
    assert packed_layers(load(tiny, general=True)) == (2 * 7 + 1 if packed_linear.packing_works() else 0)
    assert packed_layers(load(save_tiny_model(tmp_path, dtype=torch.float32))) == 0


def test_without_the_packing_operators_it_falls_back(tiny, monkeypatch):
    monkeypatch.setattr(torch.ops.quantized, "linear_prepack_fp16", lambda *_: torch.ops.quantized.retired)
    model = load(tiny, general=True)
    assert packed_layers(model) == 0
    for ids, reading in readings(model):
        assert_equals_fresh(tiny, ids, reading.top_logits)


@pytest.mark.parametrize(
    ("architecture", "settings", "reason"),
    [
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "parity check"),
        ("gpt_oss", {"num_local_experts": 2, "num_experts_per_tok": 1}, "attention sinks"),
    ],
)
def test_a_model_that_we_would_get_wrong_is_refused(tmp_path, architecture, settings, reason):
    with pytest.raises(UnusableModel, match=reason):
        load(save_tiny_model(tmp_path, architecture, **settings))


def test_the_context_ends_where_positions_would_be_rescaled(tmp_path):
    factors = {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "original_max_position_embeddings": 64}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    folder = save_tiny_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=64)
    assert load(folder).max_context == 64


def test_a_missing_or_broken_model_gets_one_message(tmp_path, tiny):
    with pytest.raises(UnusableModel, match="no such folder"):
        load(tmp_path / "absent")
    with pytest.raises(UnusableModel, match=r"no config\.json"):
        load(tmp_path)
    (shutil.copytree(tiny, tmp_path / "broken") / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(UnusableModel, match="cannot use the model"):
        load(tmp_path / "broken")


def test_no_code_of_a_models_is_run_and_no_pickle_is_opened(tmp_path, tiny):
    custom, pickled = (shutil.copytree(tiny, tmp_path / name) for name in ("custom", "pickled"))
    (custom / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (custom / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    torch.save(load_file(pickled / "model.safetensors"), pickled / "pytorch_model.bin")
    (pickled / "model.safetensors").unlink()
    for folder, reason in ((custom, "custom code"), (pickled, "safetensors")):
        with pytest.raises(UnusableModel, match=reason):
            load(folder)
    assert not (tmp_path / "ran").exists()


def test_the_fingerprint_follows_the_weights_and_not_their_name(tmp_path, tiny, tiny_model):
    copy = shutil.copytree(tiny, tmp_path / "copy")
    assert load(copy).fingerprint == tiny_model.fingerprint
    assert load(save_tiny_model(copy, seed=1)).fingerprint != tiny_model.fingerprint


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
QUANTIZED = {
    None: None,
    "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
    "int8": {"load_in_8bit": True, "llm_int8_threshold": 0.0},
}


@pytest.mark.parametrize(
    ("device", "quantize"),
    [
        ("cpu", None),
        ("cpu", "nf4"),
        ("cpu", "int8"),
        *(pytest.param("cuda", each, marks=needs_cuda) for each in QUANTIZED),
    ],
)
def test_at_a_lower_precision_logits_are_close_to_transformers_at_that_precision(
    tmp_path, monkeypatch, device, quantize
):
    folder = save_tiny_model(tmp_path, hidden_size=64, head_dim=16, initializer_range=0.05)
    float32 = load(folder)
    monkeypatch.setattr("headstart.engine.model.loader.best_device", lambda: torch.device(device))
    dtype = torch.float32 if quantize and device == "cpu" else torch.bfloat16
    monkeypatch.setattr("headstart.engine.model.loader.best_dtype", lambda _: dtype)
    model = load(folder, quantize=quantize)
    assert model.fingerprint != float32.fingerprint
    assert model.runner.pool.keys[0].device.type == device
    config = quantize and transformers.BitsAndBytesConfig(**QUANTIZED[quantize], bnb_4bit_compute_dtype=dtype)
    plain = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, device_map=device, quantization_config=config
    )
    for ids, reading in readings(model):
        with torch.inference_mode():
            expected = plain(torch.tensor([ids], device=device)).logits[0, -1].float().cpu()
        tokens, logits = map(list, zip(*reading.top_logits, strict=True))
        assert logits == pytest.approx(expected[tokens].tolist(), rel=0.02, abs=0.05)
        assert logits != pytest.approx(fresh_logits(folder, ids)[-1, tokens].tolist(), abs=1e-4)


@pytest.mark.parametrize("kind", ["nf4", "int8"])
def test_a_checkpoint_that_bitsandbytes_quantized_loads_or_names_the_extra(tmp_path, monkeypatch, kind):
    folder = save_tiny_model(tmp_path / "plain", hidden_size=64, head_dim=16, initializer_range=0.05)
    quantized, options = shutil.copytree(folder, tmp_path / "quantized"), loader.quantization(kind, torch.bfloat16)
    transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options).save_pretrained(quantized)
    plain = transformers.AutoModelForCausalLM.from_pretrained(quantized, dtype=torch.float32, device_map="cpu")
    for ids, reading in readings(load(quantized)):
        with torch.inference_mode():
            expected = plain(torch.tensor([ids])).logits[0, -1]
        tokens, logits = map(list, zip(*reading.top_logits, strict=True))
        assert logits == pytest.approx(expected[tokens].tolist(), rel=0.02, abs=0.05)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(UnusableModel, match="`quantize` extra"):
        load(quantized)


def test_a_model_that_also_sees_images_is_served_for_text(tmp_path):
    tokenizer = tiny_tokenizer()
    text = {"model_type": "mistral", "vocab_size": len(tokenizer), **SIZES}
    vision = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 1, "head_dim": 8, "image_size": 28}
    config = transformers.Mistral3Config(text_config=text, vision_config=vision)
    plain = transformers.AutoModelForImageTextToText.from_config(config).eval()
    plain.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    for ids, reading in readings(load(tmp_path)):
        tokens, logits = map(list, zip(*reading.top_logits, strict=True))
        with torch.inference_mode():
            assert logits == pytest.approx(plain(torch.tensor([ids])).logits[0, -1, tokens].tolist(), abs=1e-3)


def test_a_card_that_only_emulates_bfloat16_gets_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert loader.best_dtype(torch.device("cuda")) == torch.float16
