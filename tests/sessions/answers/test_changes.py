from headstart.schemas.events import AnswerEvent
from headstart.sessions.answers.changes import Changes, Last
from headstart.sessions.expressions.evaluation import Result
from headstart.sessions.expressions.standing import answer_of
from tests.support.data import bars_of, session


def test_a_new_owners_answer_is_caused_by_the_restart_and_is_new_to_history_only_if_it_differs():
    state = session(bars=bars_of(100))
    for published, is_new in (("100", False), ("99", True)):
        changes = Changes(state.version, {"last": Last(state.version, published, "computed", "")})
        event = AnswerEvent(name="last", **dict(answer_of(Result.of_value(100.0), state, "")))
        assert (changes.explain(event), event.previous, event.cause) == (is_new, published, "restart")
