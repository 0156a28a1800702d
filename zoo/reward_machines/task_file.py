"""The parser of task files. Their syntax resembles Python, but nothing is evaluated."""

import enum
import itertools
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from lzero_ext.errors import UserError
from zoo.reward_machines.files import enumerate_lines

TERMINAL = -1
CONSTANTS = ("True", "False")
MAX_STATES, MAX_ATOMS = 1_000, 100_000

_INTEGER = r"-?[0-9]{1,18}"
_EDGE = re.compile(
    rf"""\( \s*+ (?P<source>{_INTEGER}) \s*+ , \s*+ (?P<target>{_INTEGER}) \s*+ , \s*+
    (?P<quote>['"]) (?P<formula>[^'"]*+) (?P=quote) \s*+ , \s*+
    (?P<reward>\w++) \s*+ \( (?P<argument>[^()]*+) \) \s*+ ,? \s*+ \) \s*+ ,?""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"([+-]?)\s*+((?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_LITERAL = re.compile(r"([!\s]*+)(\w++)\s*+")


class RewardFunction(enum.IntEnum):
    """The term that an edge adds to its constant reward."""

    CONSTANT = 0
    CONTROL = 1
    FORWARD = 2
    BACKWARDS = 3


_REWARD_FUNCTIONS = {
    "RewardControl": RewardFunction.CONTROL,
    "RewardForward": RewardFunction.FORWARD,
    "RewardBackwards": RewardFunction.BACKWARDS,
}

Clause = tuple[tuple[str, bool], ...]  # atoms, each with the value that it must have


class Edge(NamedTuple):
    source: int
    target: int  # TERMINAL for every terminal state
    clauses: tuple[Clause, ...]  # it fires if any of them holds
    constant: float
    reward_function: RewardFunction
    line: int

    @property
    def formula(self) -> str:
        return " | ".join(" & ".join("!" * (not value) + atom for atom, value in item) for item in self.clauses)


class Task(NamedTuple):
    initial: int
    states: list[int]  # ascending
    edges: list[Edge]  # in the file's order
    name: str  # for error messages

    def check_events(self, is_possible: Callable[[str], bool], reason: str) -> None:
        """Raise `UserError`, with `reason`, at the first edge that names an event for which `is_possible` is false."""
        for edge in self.edges:
            for atom, _ in itertools.chain.from_iterable(edge.clauses):
                if atom not in CONSTANTS and not is_possible(atom):
                    hint = f". Did you mean {atom.title()}?" if atom.title() in CONSTANTS else ""
                    raise UserError(f"{self.name}, line {edge.line}: {atom!r} is never an event: {reason}{hint}")


class _ParseError(Exception):
    pass


def parse_task(text: str, name: str) -> Task:
    """A syntax error raises `ValueError`, with `name` and the line number."""
    all_lines = enumerate_lines(text)
    lines = [(number, content) for number, line in all_lines if (content := line.partition("#")[0].strip())]
    line_number = len(all_lines)
    try:
        if not lines:
            raise _ParseError("there is no initial state")
        line_number, line = lines[0]
        if not re.fullmatch("[0-9]{1,18}", line):
            raise _ParseError(f"expected the initial state, such as 0: got {line[:80]!r}")
        initial = int(line)
        line_number, line = lines[1] if lines[1:] else (len(all_lines), "")
        terminal, edges, sources, atoms = _parse_terminal_states(line), [], set(), 0
        for line_number, line in lines[2:]:
            edge = _parse_edge(line, line_number, terminal)
            if edge.source not in terminal:
                edges.append(edge)
                sources.add(edge.source)
                atoms += sum(map(len, edge.clauses))
            if len(sources) > MAX_STATES or atoms > MAX_ATOMS:
                raise _ParseError(f"a machine may have {MAX_STATES:,} states, and {MAX_ATOMS:,} atoms in its formulas")
        if initial not in sources:
            line_number = lines[0][0]
            reason = "is terminal" if initial in terminal else "has no edges"
            raise _ParseError(f"the initial state {initial} {reason}")
        for edge in edges:
            if edge.target != TERMINAL and edge.target not in sources:
                line_number = edge.line
                raise _ParseError(f"state {edge.target} has no edges: give it one, or list it as terminal")
    except _ParseError as error:
        raise UserError(f"{name}, line {line_number}: {error}") from None
    return Task(initial, sorted(sources), edges, name)


def _parse_terminal_states(line: str) -> set[int]:
    tokens = [token.strip() for token in line[1:-1].split(",")]
    tokens = tokens if tokens[-1] else tokens[:-1]
    if line[:1] + line[-1:] != "[]" or not all(re.fullmatch(_INTEGER, token) for token in tokens):
        raise _ParseError(f"expected the terminal states, such as [2] or []: got {line[:80]!r}")
    return {TERMINAL, *map(int, tokens)}


def _parse_edge(line: str, number: int, terminal: set[int]) -> Edge:
    if not (parts := _EDGE.fullmatch(line)):
        raise _ParseError(f"expected an edge, such as (0, 1, 'a&!b', ConstantRewardFunction(1)): got {line[:80]!r}")
    source, target = int(parts["source"]), int(parts["target"])
    if source < 0 and source not in terminal:
        raise _ParseError(f"only terminal states can be negative: got {source}")
    clauses = tuple(tuple(map(_parse_literal, clause.split("&"))) for clause in parts["formula"].split("|"))
    constant, reward_function = _parse_reward(parts["reward"], parts["argument"].strip())
    return Edge(source, TERMINAL if target in terminal else target, clauses, constant, reward_function, number)


def _parse_literal(text: str) -> tuple[str, bool]:
    if not (parts := _LITERAL.fullmatch(text)):
        raise _ParseError(f"a formula is names joined by !, & and |, without parentheses: got the atom {text[:80]!r}")
    return parts[2], parts[1].count("!") % 2 == 0


def _parse_reward(function: str, argument: str) -> tuple[float, RewardFunction]:
    if function in _REWARD_FUNCTIONS and not argument:
        return 0.0, _REWARD_FUNCTIONS[function]
    number = _NUMBER.fullmatch(argument)
    if function == "ConstantRewardFunction" and number and math.isfinite(constant := float(number[1] + number[2])):
        return constant, RewardFunction.CONSTANT
    known = ", ".join(f"{item}()" for item in _REWARD_FUNCTIONS)
    raise _ParseError(f"a reward is ConstantRewardFunction(NUMBER), {known}: got {function[:80]}({argument[:80]})")
