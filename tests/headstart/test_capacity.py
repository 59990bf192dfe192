from headstart.local.capacity import measure
from headstart.schemas.profile import Profile
from headstart.schemas.queries import StandingQuery
from headstart.sessions.prompt.layout import Layout

PROFILE = Profile(window=4, hop=2)


def test_only_questions_that_run_for_each_bar_count_towards_capacity(tiny_model, monkeypatch):
    asked, question = [], Layout.question
    monkeypatch.setattr(Layout, "question", lambda self, query: asked.append(query) or question(self, query))
    standing = {
        "window": StandingQuery(question="Is it high?", choices=("yes", "no")),
        "headline": StandingQuery(question="Is it good?", choices=("yes", "no"), about="headline"),
        "fact": StandingQuery(question="What's the last price?"),
        "expression": StandingQuery(expression="close > 100"),
    }
    measure(tiny_model, PROFILE, standing)
    assert asked == [standing["window"]]
