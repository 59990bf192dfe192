"""Each family's grammar and reader, with random logits in place of a model."""

import json

import numpy as np
import pytest

from headstart.chat.rules.reply import Detokenizer
from headstart.chat.rules.sampling import Sampler
from headstart.chat.service.plan import Planner
from headstart.local.chat_checks import ChatChecks
from headstart.schemas.chat import ChatRequest, named_tool
from tests.support.chat import ORDER, user, with_template
from tests.support.json_schemas import is_valid, varied_schemas
from tests.support.models import CHAT_ML
from tests.support.templates import FAMILIES

NOTE = {"type": "object", "properties": {"text": {"type": "string"}, "tags": {"type": "array"}}, "required": ["text"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": schema}}
    for name, schema in (("order", ORDER), ("note", NOTE))
]
NOTED = '{"text": "7", "tags": [1]}'
OWN_CALLS = {
    "hermes": f'<tool_call>\n{{"name": "note", "arguments": {NOTED}}}\n</tool_call>',
    "llama": f'{{"name": "note", "parameters": {NOTED}}}',
    "mistral": f"[TOOL_CALLS]note[CALL_ID]x7Yq01abc[ARGS]{NOTED}",
    "qwen coder": "<tool_call>\n<function=note>\n<parameter=text>\n7\n</parameter>\n"
    "<parameter=tags>\n[1]\n</parameter>\n</function>\n</tool_call>",
    "granite": f'<tool_call>[{{"name": "note", "arguments": {NOTED}}}]',
}


def formulas_of(model, **request):
    return Planner(model).plan(ChatRequest(messages=[user("Well?")], **request))


def random_reply(model, plan, seed, longest=600):
    """Gives the calls, or None if the reply has not ended. Closing tokens are favoured, so that most do."""
    draws, detokenizer = np.random.default_rng(seed), Detokenizer(model.tokenizer.decode)
    sampler, bias = Sampler(constraint=plan.matcher), np.zeros(len(model.tokenizer.pretrained), np.float32)
    bias[[*model.tokenizer.encode('"]},'), *model.stop_tokens]] = 0.3
    for _ in range(longest):
        if (token := sampler.choose(draws.random(len(bias), np.float32) + bias)) in model.stop_tokens:
            assert not plan.matcher.error
            return plan.reply.finish()
        plan.reply.add(plan.reasoning.add(detokenizer.add(token)))
    return None


def test_whatever_a_model_prefers_a_finished_reply_keeps_to_its_schema(tiny_model):
    finished = 0
    for seed, schema in enumerate(varied_schemas(200)):
        plan = formulas_of(tiny_model, response_format={"type": "json_schema", "json_schema": {"schema": schema}})
        if random_reply(tiny_model, plan, seed) is not None:
            finished += 1
            assert is_valid(plan.reply.text, schema), (plan.reply.text, schema)
    assert finished > 180


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("choice", ["required", named_tool("order")])
def test_a_forced_call_keeps_to_its_tools_schema_in_every_form(tiny_model, family, choice):
    model = with_template(tiny_model, FAMILIES[family])
    for seed in range(5):
        plan = formulas_of(model, tools=TOOLS[:1], tool_choice=choice)
        calls = random_reply(model, plan, seed, 5000)
        assert (plan.reply.text, {(call.name, is_valid(call.arguments, ORDER)) for call in calls}) == (
            "",
            {("order", True)},
        )


@pytest.mark.parametrize("family", OWN_CALLS)
def test_a_call_in_the_familys_own_form_is_read_however_it_is_cut(tiny_model, family):
    reply = formulas_of(with_template(tiny_model, FAMILIES[family]), tools=TOOLS).reply
    sent = "".join(map(reply.add, OWN_CALLS[family]))
    assert (sent, [(call.name, json.loads(call.arguments)) for call in reply.finish()]) == (
        "",
        [("note", json.loads(NOTED))],
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_strict_tool_leaves_words_free_and_its_call_bound(tiny_model, family):
    model = with_template(tiny_model, FAMILIES[family])
    strict = [{"type": "function", "function": {"name": "order", "parameters": ORDER, "strict": True}}]
    forced = formulas_of(model, tools=strict, tool_choice=named_tool("order")).matcher
    call = model.tokenizer.decode(ChatChecks(model)._shortest(forced))

    def is_allowed(text):
        tokens = (*model.tokenizer.encode_with_control(text), min(model.stop_tokens))
        return formulas_of(model, tools=strict).matcher.allowed_of(tokens) == tokens

    assert [is_allowed(text) for text in ("It went up.", call, call.replace("size", "sise"))] == [True, True, False]


@pytest.mark.parametrize("family", ["always thinking", "thinking on request"])
def test_a_schema_binds_only_after_the_reasoning(tiny_model, family):
    model = with_template(tiny_model, FAMILIES[family])
    plan = formulas_of(model, reasoning_effort="high", response_format={"type": "json_object"})
    assert model.tokenizer.decode(plan.prompt).endswith("<think>\n")
    tokens = model.tokenizer.encode(text := 'No JSON yet.\n</think>\n\n{"a": 1}')
    assert plan.matcher.allowed_of(tokens) == tokens
    assert ("".join(map(plan.reasoning.add, text)), plan.reasoning.text) == ('{"a": 1}', "No JSON yet.")


@pytest.mark.parametrize("family", FAMILIES)
def test_doctor_finds_nothing_wrong_with_any_family(tiny_model, family):
    findings = list(ChatChecks(with_template(tiny_model, FAMILIES[family])).findings())
    assert [verdict for verdict, _ in findings] == ["ok"] * 5, findings


def test_doctor_finds_a_template_that_drops_a_message(tiny_model):
    dropping = CHAT_ML.replace("in messages", "in messages[-3:]")
    findings = list(ChatChecks(with_template(tiny_model, dropping)).findings())
    assert ("warn", "its template drops a message of the system when roles do not alternate") in findings
