"""Whatever a parser is given, it gives a valid result or its own refusal, and never another exception."""

import json
from collections import Counter
from contextlib import contextmanager

import pytest
from pydantic import TypeAdapter, ValidationError

from headstart.chat.rules import tool_calls
from headstart.ingest.kafka.messages import entries
from headstart.ingest.recognition.pushed import RecordBatch
from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import Question
from headstart.schemas.records import Record
from headstart.schemas.subscriptions import FieldMapping
from headstart.sessions.answers.eligibility import UNKNOWN, figure_asked, is_trend_query
from headstart.sessions.expressions.evaluation import Result, at_newest
from headstart.sessions.expressions.parser import parse
from headstart.sessions.expressions.timeline import Timeline
from tests.fuzz.mutations import TOKENS, changed_bytes, changed_json, changed_text, runs
from tests.ingest.files.conftest import Reader
from tests.ingest.files.test_cases import CASES
from tests.ingest.files.test_layouts import SAVED
from tests.sessions.answers.test_eligibility import NEAR_MISSES, TREND
from tests.sessions.expressions.test_language import TABLE, VOCABULARY

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RECORDS = TypeAdapter(list[Record])
CONTENTS = [path.read_bytes() for path in sorted(CASES.iterdir())]
CONTENTS += [each if isinstance(each, bytes) else each.encode() for each in SAVED.values()]
MESSAGES = [json.loads(line) for path in sorted(CASES.glob("ws_*")) for line in path.read_text().splitlines()[:2]]
MESSAGES += [
    json.loads(each) for name, each in SAVED.items() if isinstance(each, str) and "JSON" in name and "\n" not in each
]
MESSAGES += [
    {"symbol": "X", "time": 1710288000, **each} for each in ({"bid": 1, "ask": 2}, {"close": 1}, {"text": "Up"})
]
HINTS = [{}] * 8 + [
    {"wide": True},
    {"adjusted": True},
    {"columns": "close=2"},
    {"columns": "time,bid,ask"},
    {"symbol": "X"},
]
MAPPING = {
    "records": "data",
    "fields": {"symbol": "arg.instId", "time": "0", "price": "1"},
    "where": {"action": "update"},
}
EXPRESSIONS = [
    "crossover(ema(close, 12), ema(close, 26)) and volume > 2 * sma(volume, 20)[1]",
    'abs(roc(close, 5)) ** 2 % 3 if answer("a") in ("x", "y") else -value("a") / atr(14)',
    "not 30 < rsi(close, 14) <= max(high, low, 70)",
]
CALLS = [
    '<tool_call>{"name": "f", "arguments": {"a": [1, "b"]}}</tool_call> and <tool_call>[{"name": "f"}]</tool_call>',
    '<|python_tag|>{"name": "f", "parameters": "{\\"a\\": 1.5}"}; {"name": "f"}',
    '<function=f>{"a": {"b": null}}</function>',
]


@pytest.fixture
def trying():
    """Names the input that failed. A run in which nothing was taken, or nothing refused, has tested too little."""
    outcomes = Counter()

    @contextmanager
    def one(given, refusal=InvalidInput):
        try:
            yield
            outcomes["taken"] += 1
        except refusal:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"given {given!r:.700}")
            raise

    yield one
    assert outcomes.keys() == {"taken", "refused"}


def test_files(trying, tmp_path):
    read = Reader(tmp_path)
    for rng in runs(300):
        content, hints = rng.choice(CONTENTS), rng.choice(HINTS)
        if rng.random() < 0.2:
            content = json.dumps(changed_json(rng, rng.choice(MESSAGES))).encode()
        else:
            content = changed_text(rng, content.decode()).encode() if content.isascii() else changed_bytes(rng, content)
        with trying((hints, content)):
            assert RECORDS.validate_python(read(content, **hints))


def taken_or_refused(value, mapping=None):
    if problems := [each for each in entries(b"KEY", json.dumps(value).encode(), mapping) if isinstance(each, str)]:
        raise InvalidInput(problems[0].encode().decode())


def test_messages(trying):
    for rng in runs(1000):
        message = changed_json(rng, rng.choice(MESSAGES))
        with trying(message):
            taken_or_refused(message)
        with trying(message, ValidationError):
            RecordBatch(records=[message])


def test_mappings(trying):
    for rng in runs(1000):
        mapping, message = changed_json(rng, MAPPING) if rng.random() < 0.3 else MAPPING, changed_json(rng, MESSAGES[1])
        if rng.random() < 0.5:
            mapping = MAPPING | {"fields": {name: changed_text(rng, path) for name, path in MAPPING["fields"].items()}}
        with trying((mapping, message), (InvalidInput, ValidationError)):
            taken_or_refused(message, FieldMapping.model_validate(mapping))


def test_expressions(trying):
    for rng in runs(1000):
        with trying(text := changed_text(rng, rng.choice(EXPRESSIONS), TOKENS + VOCABULARY.split())):
            expression = parse(text)
            inputs = {source: [Result.of_value(2.0)] for source in expression.sources}
            found = at_newest(expression, Timeline.of_bars(TABLE[: rng.choice([0, 3, 600])]), inputs)
            assert (found.value is None) == (found.basis == "no_data")
            json.dumps(found.value, allow_nan=False)


def test_the_grammars_take_no_question_that_has_a_word_they_do_not_know(trying):
    for rng in runs(1000):
        words = changed_text(rng, rng.choice([*TREND, *NEAR_MISSES, "What was the high of the last 5 bars?"])).split(
            " "
        )
        symbol = rng.choice(["SPY", "^GSPC@1h", "(", "up"])
        with trying((words, symbol), (InvalidInput, ValidationError)):
            query = Question(question=" ".join(words))
            trend, figure = is_trend_query(query, symbol, ("up", "down")), figure_asked(query, symbol, ())
            assert not (trend and figure)
            if not trend and not figure:
                raise InvalidInput("it is for the model")
            words.insert(rng.randrange(len(words) + 1), rng.choice(["tomorrow", "QQQ", "forecast", "2019"]))
            query = Question(question=" ".join(words))
            assert not is_trend_query(query, symbol, ("up", "down"))
            assert figure_asked(query, symbol, ()) in (None, (UNKNOWN, 0)) or "2019" in words


def test_tool_calls(trying):
    for rng in runs(1000):
        with trying(text := changed_text(rng, rng.choice(CALLS), TOKENS + list(tool_calls.COMMON_TAGS))):
            if (found := tool_calls.CallReader({"f": {}}).parse(text)) is None:
                raise InvalidInput("it stays text")
            assert all(call.name == "f" and isinstance(json.loads(call.arguments.encode()), dict) for call in found[0])
