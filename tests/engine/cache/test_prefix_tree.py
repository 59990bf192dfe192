import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headstart.engine.cache.cells import SLACK, CellBudget, runs_of
from headstart.engine.cache.prefix_tree import PrefixTree

prompts = st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple)


def hold(tree, prompt):
    return tree.extend(tree.match(prompt), prompt)


@given(st.lists(prompts | st.integers(0, 20), max_size=40))
def test_each_distinct_prefix_has_one_cell_and_keeps_it_while_held(steps):
    tree, held = PrefixTree(400), []
    for step in steps:
        if isinstance(step, tuple):
            node = hold(tree, step)
            held.append((step, node, node.path_cells().tolist()))
        elif held:
            tree.release(held.pop(step % len(held))[1])
        assert all(node.path_cells().tolist() == cells for _, node, cells in held)
        owners = {(cell, prompt[: place + 1]) for prompt, _, cells in held for place, cell in enumerate(cells)}
        assert len(owners) == len(dict(owners)) == len({prefix for _, prefix in owners}) == 400 - tree.budget.free


def test_appends_stay_in_one_node_and_one_run_beside_a_neighbour():
    tree = PrefixTree(1000)
    nodes = {first: hold(tree, (first,)) for first in (1, 2)}
    for length in range(2, 100):
        for first, old in nodes.items():
            nodes[first] = hold(tree, (first,) * length)
            tree.release(old)
    assert [(len(node.path()), len(runs_of(node.path_cells()))) for node in nodes.values()] == [(2, 1), (2, 1)]


def test_scattered_cells_can_all_be_used_and_join_up_again():
    budget = CellBudget(10)
    budget.release(budget.allocate(10)[::2])
    assert sorted(budget.allocate(5)) == [0, 2, 4, 6, 8]
    with pytest.raises(ValueError, match="0 are free"):
        budget.allocate(1)
    budget.release(np.array([3, 9, 1, 0, 2, 8, 4, 6, 5, 7]))
    assert runs_of(budget.allocate(10)) == [range(10)]


def test_a_large_pool_is_opened_only_as_far_as_its_cells_are_needed():
    budget = CellBudget(100 * SLACK)
    held = [budget.allocate(SLACK // 10) for _ in range(30)]
    for number in range(300):
        budget.release(held[number % 30])
        held[number % 30] = budget.allocate(SLACK // 10 - number)
    assert len(np.unique(np.concatenate(held))) == budget.total - budget.free
    assert max(map(max, held)) < budget.opened <= 4 * SLACK
    assert len(np.unique(np.concatenate([*held, budget.allocate(budget.free)]))) == budget.total


@pytest.mark.parametrize("same", [1, 67, 68, 69, 99, 100])
@pytest.mark.parametrize("rest", [(), (-1,), (-1,) * 100])
def test_a_long_prompt_matches_up_to_wherever_it_differs(same, rest):
    tree, prompt = PrefixTree(100), tuple(range(100))
    hold(tree, prompt)
    assert tree.match(prompt[:same] + rest).end == same
