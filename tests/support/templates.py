"""Chat templates with the traits of each family's, for the tiny tokenizer."""

from tests.support.models import CHAT_ML

OPEN_REPLY = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
LISTED = "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
ALTERNATING = (
    "{% for message in messages[(messages[0].role == 'system') | int:] if message.role != 'tool' and not "
    "message.tool_calls %}{% if message.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('roles must alternate') }}{% endif %}{% endfor %}"
)


def with_calls(calls, before=""):
    turn = "<|im_start|>{{ message.role }}\n{{ message.content }}{% if message.tool_calls %}" + calls + "{% endif %}"
    return before + LISTED + "{% for message in messages %}" + turn + "<|im_end|>\n{% endfor %}" + OPEN_REPLY


def each_call(call):
    return "{% for call in message.tool_calls %}" + call + "{% endfor %}"


HERMES = with_calls(each_call("<tool_call>\n{{ call.function | tojson }}\n</tool_call>"))
LLAMA = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>{% endif %}{% for message in messages %}"
    "<|im_start|>{{ 'ipython' if message.role == 'tool' else message.role }}\n{% if message.tool_calls %}"
    "{% if message.tool_calls | length > 1 %}{{ raise_exception('one call at a time') }}{% endif %}"
    '{% set call = message.tool_calls[0].function %}{"name": "{{ call.name }}", "parameters": '
    "{{ call.arguments | tojson }}}{% else %}{{ message.content }}{% endif %}<|im_end|>{% endfor %}" + OPEN_REPLY
)
MISTRAL = with_calls(
    each_call(
        "{% if call.id | length != 9 %}{{ raise_exception('ids have nine characters') }}{% endif %}"
        "[TOOL_CALLS]{{ call.function.name }}[CALL_ID]{{ call.id }}[ARGS]{{ call.function.arguments | tojson }}"
    ),
    before=ALTERNATING,
)
QWEN_CODER = with_calls(
    each_call(
        "<tool_call>\n<function={{ call.function.name }}>\n{% for key, value in call.function.arguments.items() %}"
        "<parameter={{ key }}>\n{{ value if value is string else value | tojson }}{{ '\\n' }}</parameter>\n{% endfor %}"
        "</function>\n</tool_call>"
    )
)
GRANITE = "{% if tools %}<|im_start|>system\nCall with <tool_call>.<|im_end|>\n{% endif %}" + LISTED + CHAT_ML
GEMMA = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + ALTERNATING + CHAT_ML
ALWAYS_THINKING = HERMES + "{% if add_generation_prompt %}<think>\n{% endif %}"
THINKING_ON_REQUEST = (
    HERMES + "{% if add_generation_prompt and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
)

FAMILIES = {
    "hermes": HERMES,
    "llama": LLAMA,
    "mistral": MISTRAL,
    "qwen coder": QWEN_CODER,
    "granite": GRANITE,
    "gemma": GEMMA,
    "no tools": CHAT_ML,
    "always thinking": ALWAYS_THINKING,
    "thinking on request": THINKING_ON_REQUEST,
}
