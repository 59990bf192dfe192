from types import SimpleNamespace

import pytest

from headstart.lessons.rules.not_news import likeness_for
from headstart.local import sample_news
from headstart.sessions.answers.likeness import is_familiar

CHAT = "Thanks, I had a great time with the family last week."


@pytest.mark.parametrize(("head", "let_through"), [(SimpleNamespace(not_news=b"row"), True), (None, False)])
def test_the_wording_tells_news_only_where_no_head_does(head, let_through):
    seen = likeness_for(head, [(each, None) for each in sample_news.texts()], with_symbols=False)
    assert is_familiar(seen, CHAT) == let_through
    assert all(is_familiar(seen, each) for each in sample_news.UNSEEN)
