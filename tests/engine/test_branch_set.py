from headstart.engine.branch_set import SETS_KEPT, compiled
from headstart.sessions.prompt.branches import Branch


def test_parts_fill_one_block_and_share_their_stems():
    branches = Branch((1, 2, 3), ((7,), (8, 9))), Branch((1, 2, 4), max_tokens=3), Branch((1, 2, 5), adapter="lesson")
    assert [(part.tokens, part.cells.start, part.cells.stop, part.parent) for part in compiled(branches).parts] == [
        ((1, 2), 0, 2, None),
        ((3,), 2, 3, 0),
        ((8,), 3, 4, 1),
        ((4,), 4, 7, 0),
        ((1, 2, 5), 7, 10, None),
    ]


def test_equal_branches_are_compiled_once_and_others_never_get_their_set():
    listed = [Branch((1,))]
    assert compiled(listed) is compiled(tuple(listed))
    listed.append(Branch((2, 3)))
    assert compiled(listed).cells == 3
    # Each tuple may come to lie where an earlier one did.
    lengths = [1 + number % 7 for number in range(3 * SETS_KEPT)]
    assert [compiled((Branch((1,) * length),)).cells for length in lengths] == lengths
