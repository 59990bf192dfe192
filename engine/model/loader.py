"""Loads a Hugging Face causal model, and readies it to run on the KV pool."""

import importlib.util
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import llguidance
import torch
import transformers

from headstart.chat.rules.tool_calls import ResponseParser
from headstart.engine import parity
from headstart.engine.backends.cpu import suitability as cpu
from headstart.engine.backends.cpu.compiler import NotCompiled
from headstart.engine.cache.memory import free_dropped_models, return_freed_memory
from headstart.engine.cache.room import DRAFT_POOL_SHARE
from headstart.engine.device import DeviceLost, why_gpu_is_unused
from headstart.engine.model.assembly import Backend, assemble
from headstart.engine.model.chat_template import response_parser
from headstart.engine.model.constraints import grammar_vocabulary
from headstart.engine.model.files import auto_class, folder_of, quantized_by, weight_files
from headstart.engine.model.fingerprint import fingerprints
from headstart.engine.model.int4_loading import is_repacked, load_in_4_bits
from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.engine.runner import Runner
from headstart.infra.settings import DEFAULT_MODELS, ModelSettings
from headstart.infra.tasks.background import settle
from headstart.schemas.errors import UnusableModel

log = logging.getLogger(__name__)

T = TypeVar("T")

CPU_INT8 = "cpu-int8"


@dataclass(frozen=True)
class Model:
    name: str
    fingerprint: str
    """Names the weights and the tokenizer, by content, and the precision. A CPU's int16 shares float32's."""
    tokenizer: ChatTokenizer
    runner: Runner
    stop_tokens: frozenset[int]
    max_context: int
    format_1_fingerprint: str
    grammar_vocabulary: llguidance.LLTokenizer | None = None
    response_parser: ResponseParser | None = None
    draft: "Model | None" = None
    """A smaller model that writes drafts for this one."""
    network: Any = None
    """On a GPU, transformers' modules, whose weights teaching shares. A CPU's are repacked for serving alone."""


def load_model(settings: ModelSettings) -> Model:
    return start_loading(settings).result()


def start_loading(settings: ModelSettings) -> Future[Model]:
    device, name = best_device(), name_or_default(settings.model)
    if reason := why_gpu_is_unused():
        log.warning("%s", reason)
    log.info("loading %s", name)

    def load() -> Model:
        as_draft = f"{settings.draft_model!r} as a draft model for {name!r}"
        draft_bytes = None
        if settings.draft_model:
            with refusing(as_draft):
                draft_bytes = sum(file.stat().st_size for file in weight_files(settings.draft_model))
        with refusing(f"the model {name!r}"):
            model = _readied(_load(name, device, settings, draft_bytes))
        if not settings.draft_model:
            return model
        with refusing(as_draft):
            return replace(model, draft=_load_draft(settings.draft_model, model, settings))

    return on_a_thread_that_ends(load)


def on_a_thread_that_ends(work: Callable[[], T]) -> Future[T]:
    """Runs torch's work on a thread of its own, whose OpenMP workers end with it.

    Once such workers outnumber the cores they sleep between operations, which halves the general path's speed.
    """
    threading.Thread(target=settle, args=(future := Future[T](), work), name="loading", daemon=True).start()
    return future


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Raises `UnusableModel` for any of the many errors by which transformers reports a bad model."""
    try:
        yield
    except (Exception, DeviceLost) as error:
        raise UnusableModel(f"cannot use {what}: {' '.join(str(error).split())[:400]}") from error


def _readied(model: Model, *, with_grammars: bool = True) -> Model:
    # What loading needed is freed first, so that it never stands beside a full pool.
    free_dropped_models()
    vocabulary = grammar_vocabulary(model.tokenizer, model.stop_tokens) if with_grammars else None
    model = replace(model, grammar_vocabulary=vocabulary)
    return_freed_memory()
    log.info("it runs on %s", model.runner.choice)
    return model


def _load_draft(name: str, large: Model, settings: ModelSettings) -> Model:
    log.info("loading %s, to write drafts", name)
    pool = large.runner.pool
    pool_mb = DRAFT_POOL_SHARE * pool.size / 2**20
    own = ModelSettings(name, pool_mb=pool_mb, general=settings.general, precision=settings.precision)
    draft = _load(name, pool.device, own)
    if reason := why_unfit(draft, large):
        raise UnusableModel(reason)
    return _readied(draft, with_grammars=False)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def board_id() -> str | None:
    """NVML's name for the GPU that the model runs on. Its numbering need not be CUDA's."""
    return f"GPU-{torch.cuda.get_device_properties(best_device()).uuid}" if torch.cuda.is_available() else None


def name_or_default(model: str | None) -> str:
    return model or DEFAULT_MODELS[best_device().type]


def best_dtype(device: torch.device) -> torch.dtype:
    """Picks the weights' type. On most CPUs, those narrower than float32 are slower."""
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def _load(name: str, device: torch.device, settings: ModelSettings, draft_bytes: int | None = None) -> Model:
    dtype = best_dtype(device)
    folder = folder_of(name)
    plain_tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    tokenizer = ChatTokenizer(plain_tokenizer)
    sample = tokenizer.encode(parity.SAMPLE_TEXT)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if settings.layers:
        _keep_layers(config.get_text_config(), settings.layers)
    weight_files(name)  # with a progress bar that a log shows too
    in_4_bits = settings.quantize == "int4" or is_repacked(config)
    stored_as = quantized_by(config)
    if stored_as and settings.quantize and (in_4_bits or settings.quantize == CPU_INT8):
        raise UnusableModel("it is quantized already: leave --quantize out")
    if stored_as == "bitsandbytes":
        need_bitsandbytes("this checkpoint")
    float32 = dtype == torch.float32 and not (settings.quantize or stored_as)

    def load_network(backend: Backend) -> Any:
        if in_4_bits:
            return load_in_4_bits(name, config, dtype, device)
        return auto_class(config).from_pretrained(
            name,
            **{"config": config} if settings.layers else {},
            dtype=torch.bfloat16 if backend.startswith("compiled") else dtype,
            device_map=device,
            attn_implementation="eager",
            use_safetensors=True,
            trust_remote_code=False,
            **quantization(settings.quantize, dtype),
        )

    def load(backend: Backend, *, int16: bool = False) -> Model:
        network = load_network(backend)
        if backend.startswith("compiled"):
            cpu.compute_in_float32(network, weight_files(name), in_8_bits=backend != "compiled")
        runner, max_context = assemble(
            network, sample, backend, settings.pool_mb, float32=float32, int16=int16, draft_bytes=draft_bytes
        )
        stops = network.generation_config.eos_token_id
        stop_tokens = frozenset(tokenizer.end_of_turn().union(stops if isinstance(stops, list) else [stops]))
        names = fingerprints(name, plain_tokenizer, str(dtype), settings.quantize)
        parser = response_parser(plain_tokenizer, config)
        model = Model(name, names.current, tokenizer, runner, stop_tokens, max_context, names.format_1)
        return replace(model, response_parser=parser, network=network if device.type == "cuda" else None)

    if settings.quantize == CPU_INT8:
        # There is no falling back: another path would give other logits under this fingerprint.
        if settings.general or device.type != "cpu" or not cpu.suits(config):
            raise UnusableModel(
                f"--quantize {CPU_INT8} needs the compiled decoder: a CPU, no --general, "
                "and a Llama, Mistral or Qwen model that is stored in bfloat16"
            )
        return load("compiled in 8 bits", int16=settings.precision == "int16")
    if not settings.general and device.type == "cuda":
        return load("graphs")
    if not settings.general and float32 and cpu.suits(config):
        try:
            if settings.precision == "int16":
                try:
                    return load("compiled", int16=True)
                except parity.Mismatch as error:
                    log.warning("16-bit integers do not suit this model, so it runs in float32: %s", error)
            return load("compiled")
        except (NotCompiled, parity.Mismatch) as error:
            log.warning("the compiled decoder is off, and passes will be slower: %s", error)
    return load("general")


def _keep_layers(config: Any, count: int) -> None:
    config.num_hidden_layers = count
    for name in ("layer_types", "no_rope_layers"):
        if isinstance(by_layer := vars(config).get(name), list):
            setattr(config, name, by_layer[:count])
    logging.getLogger("transformers.modeling_utils").addFilter(_is_no_list_of_unused_weights)


def _is_no_list_of_unused_weights(record: logging.LogRecord) -> bool:
    return "UNEXPECTED" not in record.getMessage() or "MISSING" in record.getMessage()


def quantization(kind: str | None, dtype: torch.dtype) -> dict[str, Any]:
    if kind in (None, CPU_INT8):
        return {}
    need_bitsandbytes("--quantize")
    options: dict[str, dict[str, Any]] = {
        "nf4": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_compute_dtype": dtype},
        # Outliers are picked across a whole batch, which would let neighbours change each other's answers.
        "int8": {"load_in_8bit": True, "llm_int8_threshold": 0.0},
    }
    return {"quantization_config": transformers.BitsAndBytesConfig(**options[str(kind)])}


def need_bitsandbytes(needed_by: str) -> None:
    if importlib.util.find_spec("bitsandbytes") is None:
        raise UnusableModel(f"{needed_by} needs bitsandbytes: install headstart's `quantize` extra")
    _import_bitsandbytes()
    # It warns of a cast to float16 in every layer of every pass.
    logging.getLogger("bitsandbytes.autograd").setLevel(logging.ERROR)


def _import_bitsandbytes() -> None:
    """Imports it with `kernels` hidden, or on some CPUs it would fetch a kernel from the hub and run it."""
    if "bitsandbytes" not in sys.modules:
        modules: dict[str, Any] = sys.modules
        kernels = modules.get("kernels")
        modules["kernels"] = None
        logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
        try:
            importlib.import_module("bitsandbytes")
        finally:
            del modules["kernels"]
            modules.update({"kernels": kernels} if kernels else {})


def why_unfit(draft: Model, large: Model) -> str | None:
    """Says why one model cannot draft for another. It is given the other's prompt as token ids."""
    ours, theirs = (each.tokenizer.pretrained.get_vocab() for each in (draft, large))
    if differing := ours.items() ^ theirs.items():
        return f"their tokenizers differ, as in the token {min(differing)[0]!r} (of {len(ours)} and {len(theirs)})"
    if draft.stop_tokens.isdisjoint(large.stop_tokens):
        return "they end a reply with different tokens"
    return "they are the same model" if draft.fingerprint == large.fingerprint else None
