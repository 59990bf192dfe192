from headstart.schemas.profile import Speculation
from headstart.schemas.queries import Question
from headstart.sessions.answers.demand import QUESTIONS_TRACKED, Demand

POLICY = Speculation(promoted=2)


def ask(demand, name, times, now=0, **fields):
    for _ in range(times):
        demand.asked(name, Question(question=name, **fields), now)


def test_a_frequent_question_is_promoted_and_demoted_once_it_cools():
    demand = Demand(0)
    ask(demand, "often", 3)
    ask(demand, "twice", 2)
    assert list(demand.promoted(POLICY, 0)) == list(demand.promoted(POLICY, 120)) == ["often"]
    assert demand.promoted(POLICY, 180) == {}
    ask(demand, "often", 1, now=600)
    assert demand.promoted(POLICY, 600) == {}


def test_hits_at_the_gateway_keep_a_question_promoted():
    demand = Demand(0)
    ask(demand, "often", 3)
    for now in range(60, 1000, 60):
        demand.asked_again("often", 1, now)
    assert list(demand.promoted(POLICY, 1000)) == ["often"]


def test_the_budget_goes_to_the_hottest_and_never_to_long_answers():
    demand = Demand(0)
    for name, times in {"a": 3, "b": 9, "c": 5}.items():
        ask(demand, name, times)
    ask(demand, "essay", 50, max_tokens=500)
    assert list(demand.promoted(POLICY, 0)) == ["b", "c"]


def test_a_flood_of_one_off_questions_does_not_displace_a_frequent_one():
    demand = Demand(0)
    ask(demand, "often", 3)
    for number in range(3 * QUESTIONS_TRACKED):
        ask(demand, str(number), 1)
    assert list(demand.promoted(POLICY, 0)) == ["often"]


def test_the_hit_rate_counts_each_pre_position_once():
    demand = Demand(0)
    for version in range(1, 5):
        demand.pre_positioned(version)
    assert [demand.consume(version) for version in (2, 2, 9)] == [True, False, False]
    usage = demand.usage(POLICY, 0)
    assert (usage.hit_rate, usage.wasted) == (0.25, 0.75)


def test_pausing_is_opt_in():
    demand = Demand(0)
    assert not demand.paused(POLICY, 1e9)
    assert [demand.paused(Speculation(pause_after_s=10), now) for now in (10, 11)] == [False, True]
