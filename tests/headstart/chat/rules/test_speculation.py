import pytest

from headstart.chat.rules import judging
from headstart.chat.rules.speculation import TIME_KEPT_SECONDS, Acceptance, PassTimes, draft_length
from headstart.sessions.prompt.branches import Reading


def times(cost):
    seen = PassTimes()
    for tokens in range(1, 200):
        seen.add(tokens, cost(tokens), 0)
    return seen


# Reading its weights takes the large model as long as the arithmetic of four tokens.
LARGE, SMALL = times(lambda tokens: max(100, 25 * tokens)), times(lambda _: 10)


@pytest.mark.parametrize(
    ("rates", "small", "length"),
    [([0.8], SMALL, 3), ([0.05], SMALL, 0), ([0.8] * 8, SMALL, 0), ([0.8], times(lambda _: 100), 0)],
    ids=["pays", "mostly wrong", "passes are full", "as slow as the large"],
)
def test_drafts_are_as_long_as_pays(rates, small, length):
    assert draft_length(rates, LARGE, small, 0) == length


def test_drafting_stops_while_it_is_wrong_and_is_tried_again():
    acceptance, drafted = Acceptance(), []
    for _ in range(400):
        drafted.append(length := draft_length([acceptance.rate], LARGE, SMALL, 0))
        acceptance.expect((1,) * length)
        acceptance.add(2)
    assert all(drafted[:10])
    assert 0 < sum(map(bool, drafted[200:])) < 120


def test_old_times_are_forgotten():
    assert LARGE.estimate([8], 1) == [200]
    assert LARGE.estimate([8], TIME_KEPT_SECONDS)[0] < 1e-6


@pytest.mark.parametrize(
    ("text", "ends"),
    [("", []), ("3.5 is it", [9]), ("A. B?\nC\n\nD", [2, 5, 7, 10]), ("A. " * 7 + "A.", [5, 11, 17, 23])],
)
def test_a_draft_is_cut_at_a_few_ends_of_sentences(text, ends):
    assert judging.cuts(tuple(map(ord, text)), lambda tokens: "".join(map(chr, tokens))) == ends


@pytest.mark.parametrize(
    ("prefix", "own", "right"),
    [
        ("Acme is based in Oslo.", "acme is based in Oslo", True),
        ("Oslo.", "Acme is based in Oslo. It makes paint.", True),
        ('{"city": "Oslo",', '```json\n{\n  "city": "Oslo",\n  "year": 1991\n}\n```', True),
        ("Acme is based in Rome.", "Acme is based in Oslo.", False),
        ("Acme is not based in Oslo.", "Acme is based in Oslo.", False),
        ("Acme is based in Oslo, and sells eggs.", "Acme is based in Oslo.", False),
        ("Acme is based in New", "Acme is based in New York.", False),
        ("Acme.", "Acme is based in Oslo.", False),
        ("Acme, by 3.", "Orion, by 3.", False),
        ("Acme beat Orion.", "Orion beat Acme.", False),
        ("It is 3.5.", "It is -3.5.", False),
        ("It is 3.", "It is 3.5.", False),
        ("Answer: A", "Answer:", False),
        ("...", "Oslo.", False),
    ],
)
def test_a_prefix_is_right_if_it_says_what_the_large_model_does(prefix, own, right):
    assert judging.is_right(prefix, own, "Acme is in Oslo, and not Rome. Where is Acme or Orion based?") == right


def test_the_candidate_is_the_longest_prefix_with_a_yes_from_a_familiar_state():
    yes, no = Reading([], (0, -2), ()), Reading([], (-3, 0), ())
    assert judging.candidate([yes, no, yes, no, yes._replace(strange=True)]) == (2, 2)
    assert judging.candidate([no, no]) is None
