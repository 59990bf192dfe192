"""A job that has its cells: what it still lacks, and the pieces of that which go into a pass."""

from dataclasses import dataclass

from headstart.engine.batch import NOTHING, Span, plain_span
from headstart.engine.branch_set import compiled
from headstart.engine.cache.cells import CELL_BYTES, NO_CELLS, joined
from headstart.engine.cache.prefix_tree import Node, PrefixTree
from headstart.engine.jobs import Job
from headstart.engine.reader import AnyReader, HeadReader, LogitsReader, StateReader, Twig


@dataclass(slots=True)
class Piece:
    """The part of a node or a twig that one pass computes."""

    job: Job
    node: Node | Twig
    reader: AnyReader | None
    span: Span


class Running:
    """An admitted job. It holds the trunk in the tree. Its branches are private, in one block outside that."""

    def __init__(self, job: Job, tree: PrefixTree, trunk: Node) -> None:
        self._job = job
        self._tree = tree
        self.trunk = trunk
        self.served = 0
        """The tokens that it has had since it last went to the back."""
        self.block = NO_CELLS
        self._trunk_cells = trunk.path_cells()
        self._paths = NO_CELLS
        """For one twig after the other, the cell of each position from the start of the prompt."""
        self._twigs: list[tuple[Twig, AnyReader | None]] = []
        if job.branches:
            self._grow_twigs()

    def lacking(self) -> int:
        count = len(self._trunk_cells) - self.trunk.path_computed()
        for twig, _ in self._twigs:
            count += len(twig.tokens) - twig.computed
        return count

    def cut(self, allowance: int, planned: dict[Node, int]) -> list[Piece]:
        """Gives its next tokens. `planned` is how far the pass takes each node already, since jobs share nodes."""
        job = self._job
        pieces = []
        for node in self.trunk.path():
            start = planned.get(node, node.computed)
            if (stop := min(len(node.tokens), start + allowance)) > start:
                planned[node] = stop
                allowance -= stop - start
                span = plain_span(node.tokens[start:stop], self._trunk_cells[: node.start + stop], NOTHING)
                pieces.append(Piece(job, node, None, span))
        for twig, reader in self._twigs:
            if tokens := twig.tokens[twig.computed : twig.computed + allowance]:
                allowance -= len(tokens)
                cells = self._paths[twig.path : twig.path + twig.start + twig.computed + len(tokens)]
                span = reader.span(twig, tokens, cells) if reader else plain_span(tokens, cells, NOTHING)
                pieces.append(Piece(job, twig, reader, span))
        return pieces

    def share_text(self) -> Node | None:
        """Holds what is computed of the first branch as a prompt that others can match, if anything is."""
        twig = self._twigs[0][0]
        if not twig.computed:
            return None
        prompt = self._job.path[: twig.start] + twig.tokens[: twig.computed]
        node, self.block = self._tree.share(prompt, twig.start, self.block, self._job.namespace)
        return node

    def release(self) -> None:
        self._tree.budget.release(self.block)
        self._tree.release(self.trunk)

    def _grow_twigs(self) -> None:
        job = self._job
        branches = compiled(self._job.branches)
        parts = branches.parts_without_stems if job.after else branches.parts
        self.block = self._tree.allocate(parts[-1].cells.stop, self.trunk)
        # As bytes, a path is its parent's and a little more in one quick step.
        trunk, block = self._trunk_cells.tobytes(), self.block.tobytes()
        paths: list[bytes] = []
        place = 0
        reader: AnyReader | None = None
        for tokens, cells, parent, index, choice in parts:
            if parent is not None:
                above = paths[parent]
            else:
                above = trunk[: job.after[index] * CELL_BYTES] if job.after and index is not None else trunk
            paths.append(path := above + block[cells.start * CELL_BYTES : cells.stop * CELL_BYTES])
            twig = Twig(tokens, len(above) // CELL_BYTES, cells.stop - cells.start, place, choice)
            place += len(path) // CELL_BYTES
            if index is None:
                reader = None
            elif choice is None:
                branch = branches.branches[index]
                if branch.adapter or branch.state_after:
                    reader = (HeadReader if branch.adapter else StateReader)(job, index, branch)
                else:
                    reader = LogitsReader(job, index, branch, branches.scorings[index], twig)
            self._twigs.append((twig, reader))
        self._paths = joined(paths)
