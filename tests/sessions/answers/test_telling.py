import json

import pytest

from headstart.schemas.answers import Answer
from headstart.schemas.events import AnswerEvent
from headstart.sessions.answers import ledger
from tests.support.core import NEWS, Driven, headline
from tests.support.data import bars_of


@pytest.mark.parametrize(("published", "is_new"), [("100", False), ("99", True)])
def test_a_new_owners_answer_is_caused_by_the_restart_and_is_new_to_history_only_if_it_differs(published, is_new):
    session = Driven(standing={"last": {"expression": "close"}}, bars=bars_of(100))
    session.stored[ledger.PART] = json.dumps({"last": [session.checkpoint.version, published, "computed", ""]})
    session.restart()
    event = session.events[-1]
    assert ("answer" in session.writes.rows, event["previous"], event["cause"]) == (is_new, published, "restart")


def test_what_is_written_without_a_schema_is_what_the_schema_would_write():
    session = Driven(standing={"rsi": {"expression": "rsi(close, 2)"}, "news": NEWS}, bars=bars_of(100, 101, 99, 9))
    texts = [text for text, _ in session.writes.answers]
    session.push(headline("bad news", 1), headline("good news", 2))
    session.judge()
    texts += [text for text, _ in session.writes.answers]
    assert len(texts) > 2
    for text in texts:
        assert json.loads(text) == json.loads(Answer.model_validate_json(text).model_dump_json())
    for event in session.events:
        assert event == json.loads(AnswerEvent.model_validate(event).model_dump_json())
