"""Loads a Hugging Face causal model, and readies it to run on the KV pool."""

import hashlib
import importlib.util
import logging
import re
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file

from headstart.engine import parity
from headstart.engine.attention import IMPLEMENTATION, Survey
from headstart.engine.packed_linear import pack_linears
from headstart.engine.pool import KVPool
from headstart.engine.runner import Runner, survey
from headstart.engine.tokenizer import ChatTokenizer
from headstart.infra.settings import DEFAULT_MODELS, ModelSettings
from headstart.schemas.errors import UnusableModel
from headstart.sessions.prompt import digest

log = logging.getLogger(__name__)

CPU_POOL_BYTES = 2**30
GPU_POOL_SHARE_OF_FREE = 0.7


@dataclass(frozen=True)
class Model:
    name: str
    fingerprint: str
    """Names the weights, by content, and their precision."""
    tokenizer: ChatTokenizer
    runner: Runner
    stop_tokens: frozenset[int]
    max_context: int


def load_model(settings: ModelSettings) -> Model:
    return start_loading(settings).result()


def start_loading(settings: ModelSettings) -> Future[Model]:
    """Loads on a thread that then ends.

    Every live thread that has run torch keeps its own OpenMP workers. Once those outnumber the cores they
    sleep between operations, which halves the engine's speed.
    """
    device = best_device()
    name = settings.model or DEFAULT_MODELS[device.type]
    log.info("loading %s", name)
    loading: Future[Model] = Future()
    loading.set_running_or_notify_cancel()

    def load() -> None:
        try:
            loading.set_result(_load(name, device, settings))
        except Exception as error:
            # transformers reports a missing, broken or unsupported model by many kinds of exception.
            reason = " ".join(str(error).split())[:400]
            refusal = UnusableModel(f"cannot use the model {name!r}: {reason}")
            refusal.__cause__ = error
            loading.set_exception(refusal)

    threading.Thread(target=load, name="loading", daemon=True).start()
    return loading


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def best_dtype(device: torch.device) -> torch.dtype:
    """On most CPUs, narrower types are slower."""
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16


def _load(name: str, device: torch.device, settings: ModelSettings) -> Model:
    dtype = best_dtype(device)
    folder = _folder(name)
    tokenizer = ChatTokenizer(transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False))
    network: Any = transformers.AutoModelForCausalLM.from_pretrained(
        name,
        dtype=dtype,
        device_map=device,
        attn_implementation="eager",
        use_safetensors=True,
        trust_remote_code=False,
        **_quantization(settings, dtype),
    )
    check = parity.ParityCheck(network, tokenizer.encode(parity.SAMPLE_TEXT))
    float32 = dtype == torch.float32 and not settings.quantize
    if float32:
        pack_linears(network)
    network.set_attn_implementation(IMPLEMENTATION)
    found = survey(network)
    if not found.layers:
        raise UnusableModel("it does not run its attention through transformers' attention interface")
    runner = Runner(network, KVPool(found.layers, _pool_cells(settings, found, device), device))
    check.verify(runner, float32)
    stops = network.generation_config.eos_token_id
    return Model(
        name=name,
        fingerprint=digest(_file_hashes(folder), str(dtype), settings.quantize),
        tokenizer=tokenizer,
        runner=runner,
        stop_tokens=frozenset(tokenizer.end_of_turn().union(stops if isinstance(stops, list) else [stops])),
        max_context=min([runner.pool.cells, *_context_limits(network.config.get_text_config(), found)]),
    )


def _folder(model: str) -> Path:
    if Path(model).is_dir():
        if not Path(model, "config.json").is_file():
            raise UnusableModel("that folder has no config.json")
        return Path(model)
    if model.startswith((".", "/", "~")):
        raise UnusableModel("there is no such folder")
    return Path(str(cached_file(model, "config.json"))).parent


def _quantization(settings: ModelSettings, dtype: torch.dtype) -> dict[str, Any]:
    if settings.quantize is None:
        return {}
    if importlib.util.find_spec("bitsandbytes") is None:
        raise UnusableModel("--quantize needs bitsandbytes: install headstart's `quantize` extra")
    # It warns of a cast to float16 in every layer of every pass.
    logging.getLogger("bitsandbytes.autograd").setLevel(logging.ERROR)
    options: dict[str, dict[str, Any]] = {
        "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": dtype},
        # Outliers are picked across a whole batch, which would let neighbours change each other's answers.
        "int8": {"load_in_8bit": True, "llm_int8_threshold": 0.0},
    }
    return {"quantization_config": transformers.BitsAndBytesConfig(**options[settings.quantize])}


def _pool_cells(settings: ModelSettings, found: Survey, device: torch.device) -> int:
    if settings.pool_mb is not None:
        size = settings.pool_mb * 2**20
    elif device.type == "cuda":
        size = torch.cuda.mem_get_info(device)[0] * GPU_POOL_SHARE_OF_FREE
    else:
        size = CPU_POOL_BYTES
    cells = int(size // sum(layer.cell_bytes for layer in found.layers))
    if cells < parity.CELLS:
        raise UnusableModel(f"the KV pool would hold only {cells} tokens: raise --pool-mb")
    return cells


def _context_limits(config: Any, found: Survey) -> list[int]:
    """Past these lengths the logits would be wrong, in ways that a short parity check cannot see."""
    limits = [getattr(config, "max_position_embeddings", None), getattr(config, "attention_chunk_size", None)]
    if not found.honours_sliding_window:
        limits.append(getattr(config, "sliding_window", None))
    rope = getattr(config, "rope_parameters", None) or {}
    # These rescale every position once a prompt passes its trained length, which would outdate cached keys.
    for scheme in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if scheme.get("rope_type") in ("longrope", "dynamic"):
            limits.append(scheme.get("original_max_position_embeddings"))
    return [limit for limit in limits if limit]


def _file_hashes(folder: Path) -> list[str]:
    hashes = []
    for file in [folder / "config.json", *sorted(folder.glob("model*.safetensors"))]:
        # The hub's cache names large files by their SHA-256, which spares reading them again.
        if file.is_symlink() and re.fullmatch("[0-9a-f]{64}", name := file.readlink().name):
            hashes.append(name)
            continue
        with file.open("rb") as content:
            hashes.append(hashlib.file_digest(content, "sha256").hexdigest())
    return hashes
