"""Chat templates in the forms that tool-calling models use, and a way to script a tiny model's replies."""

from openai import AsyncOpenAI

from headstart.sessions.chat.sampling import Sampler

HERMES = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls or [] %}<tool_call>\n{{ call.function | tojson }}\n</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>{% endif %}{% for message in messages %}"
    "<|im_start|>{{ 'ipython' if message.role == 'tool' else message.role }}\n{% if message.tool_calls %}"
    "{% if message.tool_calls | length > 1 %}{{ raise_exception('one call at a time') }}{% endif %}"
    '{% set call = message.tool_calls[0].function %}{"name": "{{ call.name }}", "parameters": '
    "{{ call.arguments | tojson }}}{% else %}{{ message.content }}{% endif %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("price", "news")]


def user(text):
    return {"role": "user", "content": text}


def client_of(api, key="none"):
    return AsyncOpenAI(base_url=f"{api.url.rstrip('/')}/v1", api_key=key, max_retries=0)


def script(monkeypatch, model, text):
    """Sampled replies are this text, and then end. A greedy one is still the model's own."""
    tokens = [*model.tokenizer.encode_with_control(text), min(model.stop_tokens)]
    monkeypatch.setattr(Sampler, "_sample", lambda sampler, _: next(vars(sampler).setdefault("lines", iter(tokens))))
