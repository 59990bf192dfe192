"""Teachers: a mock of a chat model's server with each of their quirks, and tiny classifiers."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch
import transformers

from headstart.lessons.rules.label_names import LabelNames
from headstart.lessons.teaching import teacher
from headstart.lessons.teaching.classifier import Classifier, claim
from headstart.lessons.teaching.teacher import Shown, Teacher
from headstart.schemas.errors import InvalidInput, Unavailable, UnusableModel
from tests.support.models import tiny_tokenizer


def said(content, finish="stop"):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": finish}]}, {}


@contextmanager
def mock(reply):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, content, headers = reply(body["messages"][0]["content"].split()[0], body)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def labels(url, tmp_path, *texts):
    shown = [Shown(text, None, text) for text in texts]
    return Teacher(url, "big", None, tmp_path).label(shown, "A merger?", ["yes", "no"], lambda: None)


def test_a_model_that_refuses_a_temperature_is_asked_without(tmp_path):
    refusal = 400, {"error": {"message": "Unsupported value: 'temperature' does not support 0"}}, {}
    with mock(lambda _, body: refusal if "temperature" in body else said("Yes")) as (url, _):
        assert labels(url, tmp_path, *"abcdef") == [0] * 6


@pytest.mark.parametrize(
    "broken",
    [
        said("<think>There is no mention of"),
        said("There is no", "length"),
        said(None),
        said("", "content_filter"),
        (400, {"error": {"code": "content_filter"}}, {}),
    ],
)
def test_a_reply_that_is_not_whole_is_no_label_and_is_asked_again_next_time(tmp_path, broken):
    with mock(lambda text, _: broken if text == "b" else said("yes")) as (url, _):
        assert labels(url, tmp_path, *"abc") == [0, None, 0]
    with mock(lambda *_: said("<think>yes?</think>no")) as (url, asked):
        assert (labels(url, tmp_path, *"abc"), len(asked)) == ([0, 1, 0], 1)


def test_it_waits_as_long_as_it_is_told_and_stops_at_a_refusal(tmp_path, monkeypatch):
    pauses, replies = [], [said("no"), (429, {}, {"Retry-After": "47"})]
    monkeypatch.setattr(teacher, "time", SimpleNamespace(sleep=pauses.append))
    with mock(lambda *_: replies.pop()) as (url, _):
        assert (labels(url, tmp_path, "a"), pauses) == ([1], [0, 47])
    with mock(lambda *_: (401, {"error": "bad key"}, {})) as (url, asked), pytest.raises(Unavailable, match="401"):
        labels(url, tmp_path, "z")
    assert len(asked) == 1


def classifier(folder, names, bias):
    """Its answer is that of the largest bias."""
    tokenizer = tiny_tokenizer()
    tokenizer.pad_token = "<|im_end|>"
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(names)), **sizes)
    network = transformers.BertForSequenceClassification(config)
    network.classifier.bias.data = torch.tensor(bias)
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def classified(folder, choices, names=None):
    found = Classifier(folder, LabelNames(choices, names)).label([Shown("Up", "ACME", "")], "Good?", choices, lambda: 0)
    return choices[found[0]]


def test_a_classifiers_labels_are_matched_to_the_choices(tmp_path, tiny):
    folder = classifier(tmp_path / "fin", ["positive", "negative", "neutral"], [0.0, 9.0, 0.0])
    assert classified(folder, ["neutral", "good", "bad"]) == "bad"
    with pytest.raises(InvalidInput, match=r"'positive' is not one of up, down.*--names"):
        classified(folder, ["up", "down"])
    assert classified(folder, ["up", "down"], {"negative": "down", "*": "up"}) == "down"
    with pytest.raises(UnusableModel, match="no head for classifying"):
        classified(tiny, ["good", "bad"])


@pytest.mark.parametrize(("bias", "expected"), [([9.0, 0.0], "yes"), ([0.0, 9.0], "no")])
def test_a_model_of_entailment_answers_no_unless_the_claim_follows(tmp_path, bias, expected):
    assert classified(classifier(tmp_path, ["entailment", "not_entailment"], bias), ["no", "yes"]) == expected


def test_choices_are_worded_as_claims():
    assert claim("Is this about a merger?", "yes", None) == "This news is about a merger."
    assert claim("Is this good or bad?", "bad", "Acme") == "This news is bad for Acme."
    assert claim("What kind of event?", "earnings", "Acme") == "This news is about earnings."
