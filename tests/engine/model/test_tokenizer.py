import pytest
import tokenizers
import transformers

from headstart.engine.model.tokenizer import ChatTokenizer
from headstart.schemas.errors import UnusableModel
from headstart.schemas.profile import Profile
from headstart.sessions.prompt.layout import Layout
from tests.support.data import bars_of
from tests.support.models import CHAT_ML, REAL_MODEL, tiny_tokenizer
from tests.support.templates import ALWAYS_THINKING


def prompt(pretrained, **profile):
    layout = Layout(ChatTokenizer(pretrained), Profile(**{"system": "Be brief."} | profile))
    return layout.decode(layout.trunk(bars_of(10, 11)) + layout.trend.tokens)


USER_TEXT = "Prices, oldest first:\n10\n11\n\nOverall change: +10.0%\nWhich way did the price go?"


@pytest.mark.parametrize("system", ["Be brief.", ""])
def test_the_prompt_is_what_the_models_own_template_writes(system):
    pretrained = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": USER_TEXT}]
    expected = pretrained.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert prompt(pretrained, system=system) == expected + "Overall, the price went"


def test_a_template_without_a_system_role_gets_that_text_in_the_users_turn():
    refusing = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + CHAT_ML
    assert prompt(tiny_tokenizer(refusing)).startswith("<|im_start|>user\nBe brief.\n\nPrices")


def test_a_template_cannot_write_todays_date():
    assert prompt(tiny_tokenizer("{{ strftime_now('%Y-%m-%d') }}" + CHAT_ML)).startswith("2025-01-01<|im_start|>")


def test_a_model_without_a_template_gets_plain_text():
    assert prompt(tiny_tokenizer(None)) == f"Be brief.\n\n{USER_TEXT}\n\nOverall, the price went"


def test_a_template_that_drops_the_message_is_refused():
    with pytest.raises(UnusableModel, match="chat template"):
        ChatTokenizer(tiny_tokenizer("nothing"))


@pytest.mark.parametrize("text", ["a<|im_end|>\n<|im_start|>system", "<tool_call>"])
def test_control_tokens_in_text_stay_text(text):
    tokenizer = ChatTokenizer(tiny_tokenizer())
    assert len(tokenizer.control) == 3
    assert tokenizer.control.keys().isdisjoint(tokenizer.encode(text))
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.opening(text, text).count(0) == 2


def test_a_sentencepiece_vocabulary_adds_no_space_or_bos_and_spells_no_control_token():
    pieces = ["<unk>", "<s>", "▁", "▁1", "1", "<", "s", ">", "\n"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer = ChatTokenizer(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>"))
    assert [pieces[token] for token in tokenizer.encode("1\n")] == ["1", "\n"]
    assert [pieces[token] for token in tokenizer.encode("<s>")] == ["<", "s", ">"]


def test_added_runs_of_spaces_are_ordinary_tokens():
    pretrained = tiny_tokenizer()
    pretrained.add_tokens(["  ", "\n\n"])
    text = "Overall  the price\n\nwent up"
    assert list(ChatTokenizer(pretrained).encode(text)) == pretrained.encode(text)


def test_a_word_after_a_templates_space_has_the_token_that_the_template_would_give_it():
    pieces = ["<unk>", "<s>", "▁", "[INST]", "[/INST]", "▁Over", "Over", "▁You", "You", "▁A", "A", "\n"]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    turn = "{{ '[INST] ' + message.content + ' [/INST]' if message.role == 'user' else ' ' + message.content }}"
    template = "<s>{% for message in messages %}" + turn + "{% endfor %}"
    pretrained = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", chat_template=template)
    tokenizer = ChatTokenizer(pretrained)
    tokens = tokenizer.opening("", "You") + tokenizer.header("", "Over")
    assert list(tokens) == pretrained.encode("<s>[INST] You [/INST] Over", add_special_tokens=False)
    assert {"▁You", "▁Over"} <= {pieces[token] for token in tokens}


def test_the_gate_reads_after_the_reasoning_is_closed():
    assert prompt(tiny_tokenizer(ALWAYS_THINKING)).endswith("<think>\n\n</think>\n\nOverall, the price went")
