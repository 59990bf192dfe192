"""Turns an expression's text into terms, or says what is wrong with it and where.

simpleeval walks the syntax tree, and can reach only the names, operators and functions of `vocabulary`.
They make terms, so the text is read once, however often it is computed.
"""

import ast
import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from simpleeval import FeatureNotAvailable, OperatorNotDefined, SimpleEval

from headstart.schemas.errors import InvalidInput
from headstart.schemas.queries import MAX_EXPRESSION_LENGTH
from headstart.sessions.expressions import beside, indicators, vocabulary
from headstart.sessions.expressions.hints import hint
from headstart.sessions.expressions.series import COLUMNS, IN_HOURS
from headstart.sessions.expressions.terms import Constant, Figure, Kind, Lookup, News, Reference, Source, Term
from headstart.sessions.expressions.vocabulary import MAX_BARS, NAMES, OPERATORS, Mistake

FUNCTIONS = vocabulary.FUNCTIONS | indicators.FUNCTIONS | beside.FUNCTIONS
MAX_DEPTH = 50
MAX_TERMS = 250
MAX_WORK = 100_000
MAX_OTHERS = 8
_REFERENCES: dict[str, Kind] = {"answer": "text", "value": "value", "certified": "condition"}
_EXCERPT = 30
_OTHER_SPELLINGS = {
    "=": "compare with `==`",
    r"&|AND\b": "write `and`",
    r"\||OR\b": "write `or`",
    "!": "write `not`",
    r"\?": "write `a if condition else b`",
}


class Reads(NamedTuple):
    """The kinds of things that something reads."""

    prices: bool = False
    """Any figure of a bar, but for the time of day."""
    day: bool = False
    """The day's columns."""
    news: bool = False
    """The stories of a span of time, so that it can change with time alone."""
    span: float = 0
    """The longest of those spans."""
    judged_span: float = 0
    """The longest whose stories' answers it counts."""
    others: frozenset[str] = frozenset()
    """Other sessions' bars."""

    def __or__(self, other: "Reads") -> "Reads":
        return Reads._make([*map(max, self[:-1], other[:-1]), self.others | other.others])


@dataclass(frozen=True, eq=False)
class Expression:
    text: str
    root: Term
    bars: int
    """How many of the newest bars it reads, if there are as many."""
    needs: Mapping[int, int]
    """By column of a series, the fewest bars from which it has a value."""
    references: tuple[Reference, ...]
    sources: tuple[Source, ...]
    """The standing answers that it reads, each once."""
    answers: tuple[Reference, ...]
    """The references that read a current answer, and not the stories."""
    news: tuple[News, ...]
    lookups: tuple[Lookup, ...]
    reads: Reads
    work: int
    """How many values it computes for one case."""

    def mistake(self, place: int, problem: str) -> InvalidInput:
        return _pointing(self.text, place, problem)


@lru_cache(4096)
def parse(text: str) -> Expression:
    """Parses a text, or raises `InvalidInput` with the place. It does not check that the answers it reads exist."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise _pointing(text, MAX_EXPRESSION_LENGTH, f"an expression has at most {MAX_EXPRESSION_LENGTH:,} characters")
    line = re.sub(r"[\t\r\n]", " ", text).strip()
    root = _Builder(line).eval(line, _syntax_tree(line))
    if root.kind == "text":
        raise _pointing(line, 0, 'this gives text: compare it, as in answer("news") == "bad"')
    leaves, needs = list(root.leaves()), dict[int, int]()
    for term, bars in leaves:
        if isinstance(term, Figure):
            needs[term.column] = max(needs.get(term.column, 0), bars)
    references = tuple(dict.fromkeys(term for term, _ in leaves if isinstance(term, Reference)))
    sources = tuple(dict.fromkeys(reference.source for reference in references))
    answers = tuple(each for each in references if each.function in _REFERENCES)
    news = tuple({term.key: term for term, _ in leaves if isinstance(term, News)}.values())
    lookups = tuple({term.key: term for term, _ in leaves if isinstance(term, Lookup)}.values())
    reads = Reads(
        prices=min(needs, default=IN_HOURS) < IN_HOURS,
        day=max(needs, default=0) >= COLUMNS,
        news=bool(news),
        span=max((each.span for each in news), default=0),
        judged_span=max((each.span for each in news if each.function == "count"), default=0),
        others=frozenset(each.session for each in lookups if each.session),
    )
    if len(reads.others) > MAX_OTHERS:
        raise _pointing(line, 0, f"an expression reads at most {MAX_OTHERS} other sessions")
    return Expression(
        line, root, root.size.bars, needs, references, sources, answers, news, lookups, reads, root.size.values
    )


def parse_condition(text: str) -> Expression:
    expression = parse(text)
    if expression.root.kind == "number":
        raise expression.mistake(0, "this gives a number, and a condition is needed: compare it with something")
    return expression


def _pointing(text: str, place: int, problem: str) -> InvalidInput:
    excerpt = repr(text[place : place + _EXCERPT]) if place < len(text) else "the end"
    return InvalidInput(f"expression: at character {place + 1} ({excerpt}): {problem}")


def _syntax_tree(line: str) -> ast.expr:
    if odd := next((place for place, character in enumerate(line, 1) if not character.isprintable()), 0):
        raise _pointing(line, odd - 1, "this character is not printable")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(line, mode="eval").body
    except SyntaxError as error:
        place = (error.offset or len(line) + 1) - 1
        hint = next((f": {hint}" for wrong, hint in _OTHER_SPELLINGS.items() if re.match(wrong, line[place:])), "")
        raise _pointing(line, place, f"{error.msg[:100]}{hint}") from None
    except (RecursionError, MemoryError):
        raise _pointing(line, 0, f"an expression nests at most {MAX_DEPTH} deep") from None
    if (comment := line.find("#", len(line.encode()[: tree.end_col_offset].decode()))) >= 0:
        raise _pointing(line, comment, "an expression cannot have a comment")
    return tree


class _Builder(SimpleEval):  # type: ignore[misc]
    nodes: dict[type[ast.AST], Any]

    def __init__(self, line: str) -> None:
        super().__init__(operators=OPERATORS, functions={}, names={})
        self._line = line
        self._depth = 0
        self.nodes = {kind: self.nodes[kind] for kind in (ast.UnaryOp, ast.BinOp)} | {
            ast.Constant: self._constant,
            ast.Name: self._name,
            ast.BoolOp: self._logic,
            ast.IfExp: self._either,
            ast.Compare: self._comparison,
            ast.Subscript: self._subscript,
            ast.Call: self._call,
            ast.Attribute: self._output,
        }

    def _eval(self, node: ast.expr) -> Term:
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                raise Mistake(f"an expression nests at most {MAX_DEPTH} deep")
            term: Term = super()._eval(node)
            _check_limits(term)
            return term
        except Mistake as mistake:
            problem = str(mistake)
        except OperatorNotDefined:
            problem = "the operators are + - * / // % **, the comparisons, `in`, `and`, `or` and `not`"
        except FeatureNotAvailable:
            problem = "this is not part of the language, which has numbers, names, operators, calls and x[1]"
        finally:
            self._depth -= 1
        raise _pointing(self._line, self._place(node), problem)

    def _place(self, node: ast.expr) -> int:
        return len(self._line.encode()[: node.col_offset].decode())

    def _constant(self, node: ast.Constant) -> Term:
        match node.value:
            case bool():
                return NAMES["true" if node.value else "false"]
            case str():
                return Constant("text", node.value)
            case int() | float() if node.value < 1e308 and math.isfinite(node.value):
                return vocabulary.number(node.value)
            case int() | float():
                raise Mistake("this number is too large")
        raise FeatureNotAvailable

    def _name(self, node: ast.Name) -> Term:
        if node.id in FUNCTIONS:
            raise Mistake(f"{node.id} is a function: write {FUNCTIONS[node.id].example}")
        if node.id not in NAMES:
            raise Mistake(f"unknown name {node.id[:_EXCERPT]!r}: {hint(node.id, NAMES, FUNCTIONS)}")
        return NAMES[node.id]

    def _logic(self, node: ast.BoolOp) -> Term:
        combine = vocabulary.all_of if isinstance(node.op, ast.And) else vocabulary.any_of
        return combine(*map(self._eval, node.values))

    def _either(self, node: ast.IfExp) -> Term:
        return vocabulary.either(*map(self._eval, (node.test, node.body, node.orelse)))

    def _comparison(self, node: ast.Compare) -> Term:
        operands = node.left, *node.comparators
        for name in (each.id[:_EXCERPT] for each in operands if isinstance(each, ast.Name) and each.id not in NAMES):
            if any(map(_is_text, operands)):
                raise Mistake(f'unknown name {name!r}: for an answer, write answer("{name}")')
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            return self._membership(node)
        if any(type(operator) not in OPERATORS for operator in node.ops):
            raise OperatorNotDefined(node, self._line)
        sides = pairwise((each, self._eval(each)) for each in (node.left, *node.comparators))
        parts = [self._compare(type(operator), *pair) for operator, pair in zip(node.ops, sides, strict=True)]
        return parts[0] if len(parts) == 1 else vocabulary.all_of(*parts)

    def _membership(self, node: ast.Compare) -> Term:
        options = node.comparators[0]
        if not isinstance(options, ast.Tuple | ast.List | ast.Set) or not options.elts:
            raise Mistake('`in` takes a list, as in answer("news") in ("bad", "neutral")')
        left = node.left, self._eval(node.left)
        found = vocabulary.any_of(*(self._compare(ast.Eq, left, (each, self._eval(each))) for each in options.elts))
        return found if isinstance(node.ops[0], ast.In) else vocabulary.negation(found)

    def _compare(self, operator: type[ast.AST], left: tuple[ast.expr, Term], right: tuple[ast.expr, Term]) -> Term:
        for (_, one), (node, other) in ((left, right), (right, left)):
            if isinstance(one, Reference) and isinstance(other, Constant) and one.kind == other.kind == "text":
                one.compared_with.append((other.value, self._place(node)))
        return OPERATORS[operator](left[1], right[1])

    def _subscript(self, node: ast.Subscript) -> Term:
        bars = vocabulary.whole(self._eval(node.slice), "the number of bars back", 0)
        return vocabulary.earlier(self._eval(node.value), bars)

    def _output(self, node: ast.Attribute) -> Term:
        if not isinstance(node.value, ast.Call):
            raise FeatureNotAvailable
        return self._call(node.value, node.attr)

    def _call(self, node: ast.Call, output: str | None = None) -> Term:
        if not isinstance(node.func, ast.Name):
            raise Mistake("only a plain name can be called: write sma(close, 20), with no `ta.` before it")
        function = FUNCTIONS.get(name := node.func.id)
        if name in NAMES:
            raise Mistake(f"{name} is no function: write it with no brackets")
        if not function and name not in _REFERENCES:
            raise Mistake(f"unknown function {name[:_EXCERPT]!r}: {hint(name, [*FUNCTIONS, *_REFERENCES], NAMES)}")
        if any(not function or each.arg not in function.options for each in node.keywords):
            raise Mistake("arguments go by position, without names")
        if output and not (function and function.outputs):
            raise Mistake(f"{name} has only one output: leave out the dot and what follows it")
        arguments = [self._eval(each) for each in node.args]
        if not function:
            return Reference(_REFERENCES[name], name, _source(name, arguments), self._place(node))
        if len(arguments) not in function.arguments:
            raise Mistake(f"{name} does not take {len(arguments)} argument(s): write {function.example}")
        options: dict[str, Any] = {str(each.arg): self._eval(each.value) for each in node.keywords}
        options |= {"output": output} if function.outputs else {}
        options |= {"place": self._place(node)} if name in beside.NAMING_A_QUERY else {}
        return function.make(*arguments, **options)


def _is_text(node: ast.expr) -> bool:
    first = node.elts[0] if isinstance(node, ast.Tuple | ast.List | ast.Set) and node.elts else node
    return isinstance(first, ast.Constant) and isinstance(first.value, str)


def _check_limits(term: Term) -> None:
    if term.size.terms > MAX_TERMS:
        raise Mistake(f"an expression has at most {MAX_TERMS} terms, and those in a crossover count twice")
    if term.size.bars > MAX_BARS:
        raise Mistake(f"this reads {term.size.bars:,} bars, and the limit is {MAX_BARS:,}")
    if term.size.values > MAX_WORK:
        raise Mistake(f"this computes over {MAX_WORK:,} values for each bar, which is the limit")


def _source(function: str, arguments: list[Term]) -> Source:
    wanted = f'{function} takes the name of a standing query in quotes, as in {function}("news")'
    if not 1 <= len(arguments) <= 2:
        raise Mistake(wanted)
    return Source(*(beside.name_of(each, wanted) for each in arguments))
