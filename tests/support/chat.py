"""Clients of the chat protocols, and a way to script a tiny model's replies."""

from dataclasses import replace

from anthropic import AsyncAnthropic
from openai import AsyncOpenAI

from headstart.chat.rules.sampling import Sampler
from headstart.engine.model.tokenizer import ChatTokenizer
from tests.support.models import tiny_tokenizer

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("price", "news")]
# Every reply that keeps to it is short, even a random model's.
ORDER = {
    "type": "object",
    "properties": {"side": {"enum": ["buy", "sell"]}, "size": {"type": "integer", "minimum": 1, "maximum": 99}},
    "required": ["side", "size"],
    "additionalProperties": False,
}


def user(text):
    return {"role": "user", "content": text}


def client_of(api, key="none"):
    return AsyncOpenAI(base_url=f"{api.url.rstrip('/')}/v1", api_key=key, max_retries=0)


def anthropic_of(api, key="none"):
    return AsyncAnthropic(base_url=api.url, api_key=key, max_retries=0)


def with_template(model, template):
    return replace(model, tokenizer=ChatTokenizer(tiny_tokenizer(template)))


def script(monkeypatch, model, text):
    """Sampled replies are this text, and then end. A greedy one is still the model's own."""
    tokens = [*model.tokenizer.encode_with_control(text), min(model.stop_tokens)]
    monkeypatch.setattr(Sampler, "_sample", lambda sampler, _: next(vars(sampler).setdefault("lines", iter(tokens))))
