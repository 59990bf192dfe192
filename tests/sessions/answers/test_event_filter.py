from headstart.schemas.events import AnswerEvent
from headstart.sessions.answers.event_filter import EventFilter


def event(version, answer="up", name=None, fingerprint="f", session="SPY"):
    fields = {"path": "fast", "as_of": None, "gap": 3, "probabilities": None, "fingerprint": fingerprint}
    return AnswerEvent(session=session, name=name, answer=answer, version=version, latest_version=version, **fields)


def heard(event_filter, *events):
    return [(each.version, each.changed, each.skipped) for each in map(event_filter.see, events) if each]


def test_skipped_versions_are_counted_for_each_question_apart():
    events = event(1), event(3, name="other"), event(2), event(6, "down")
    assert heard(EventFilter(), *events) == [(1, True, 0), (3, True, 0), (2, False, 0), (6, True, 3)]


def test_a_version_is_heard_once_unless_another_model_answers_it():
    events = event(2), event(2), event(1), event(2, "down", fingerprint="g")
    assert heard(EventFilter(), *events) == [(2, True, 0), (2, True, 0)]


def test_an_unchanged_answer_is_withheld_but_its_skips_are_still_told():
    events = event(1), event(2), event(5), event(6, "down")
    assert heard(EventFilter(changes_only=True), *events) == [(1, True, 0), (6, True, 2)]
