"""Machines compiled to arrays, to compute one step's counterfactual transitions from every state or option at once.

The states of all the machines are indexed from 0, in the order of the one-hot.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.envs.counterfactuals import Counterfactuals
from lzero_ext.errors import UserError
from lzero_ext.spaces.observations import TERMINAL_RM_STATE
from zoo.reward_machines.task_file import MAX_STATES, RewardFunction, Task

FAILED = -2  # no edge matched
MAX_CACHE_SIZE, MAX_ITERATIONS, TOLERANCE = 1_024, 50_000, 1e-7

Events = str | frozenset[str]  # a string has one proposition for each character


class Cache[K: Hashable, V](dict[K, V]):
    """A bounded cache that computes missing values. Unlike `functools.lru_cache`, it is copied with its owner."""

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute

    def __missing__(self, key: K) -> V:
        if len(self) >= MAX_CACHE_SIZE:
            self.clear()
        self[key] = value = self._compute(key)
        return value


class MachineInput(NamedTuple):
    """The machines' input from one step of the inner environment."""

    events: Events
    terminated: bool
    reward_terms: tuple[float, ...] | None  # by `RewardFunction`, if any edge needs them; NaN if `info` lacks one


class Transitions(NamedTuple):
    """The transition from each state under one set of events."""

    target: np.ndarray  # (S,) a state, TERMINAL_RM_STATE or FAILED
    constant: np.ndarray  # (S,)
    reward_function: np.ndarray  # (S,)

    def get_reward(self, reward_terms: tuple[float, ...] | None, states: slice | int = slice(None)) -> np.ndarray:
        if reward_terms is None:
            return self.constant[states]
        reward = self.constant[states] + np.take(reward_terms, self.reward_function[states])
        if np.isnan(reward).any():
            raise UserError("a reward here needs numbers in the step's info: reward_ctrl, and maybe reward_run too")
        return reward


class TransitionTables:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.names = [(machine, state) for machine, task in enumerate(tasks) for state in task.states]
        if len(self.names) > MAX_STATES:
            raise UserError(f"these machines have {len(self.names):,} states together: the limit is {MAX_STATES:,}")
        self.size, self.indices = len(self.names), {name: number for number, name in enumerate(self.names)}
        self.initial = [self.indices[machine, task.initial] for machine, task in enumerate(tasks)]

        edges = [(machine, edge) for machine, task in enumerate(tasks) for edge in task.edges]
        self.source = np.array([self.indices[machine, edge.source] for machine, edge in edges])
        targets = [self.indices.get((machine, edge.target), TERMINAL_RM_STATE) for machine, edge in edges]
        # The last edge is the fallback, which fires if no other matches.
        self.target = np.array([*targets, FAILED])
        self._constant = np.array([*(edge.constant for _, edge in edges), 0.0])
        self._reward_functions = np.array([*(edge.reward_function for _, edge in edges), RewardFunction.CONSTANT])
        self._needs_reward_terms = bool(self._reward_functions.any())

        clauses = [(number, clause) for number, (_, edge) in enumerate(edges) for clause in edge.clauses]
        literals = [literal for _, clause in clauses for literal in clause]
        self._clause_edge = np.array([number for number, _ in clauses])
        self._clause_start = np.cumsum([0, *(len(clause) for _, clause in clauses[:-1])])
        self._atoms = {atom: number for number, atom in enumerate({"True", *(atom for atom, _ in literals)})}
        self._literal_atom = np.array([self._atoms[atom] for atom, _ in literals])
        self._literal_value = np.array([value for _, value in literals])
        self.transitions = Cache[Events, Transitions](self._compute_transitions)

    def create_signal(self, events: Collection[str], info: Mapping[str, Any], terminated: bool) -> MachineInput:
        reward_terms = None
        if self._needs_reward_terms:
            run = float(info.get("reward_run", info.get("reward_forward", math.nan)))
            control = float(info.get("reward_ctrl", math.nan))
            reward_terms = (0.0, control, control + run, control - run)
        return MachineInput(events if isinstance(events, str) else frozenset(events), bool(terminated), reward_terms)

    def get_potentials(self, rs_gamma: float) -> np.ndarray:
        """Return each state's negated optimal value over the machine's graph, then 0 for the terminal state."""
        if not 0 <= rs_gamma < 1:
            raise UserError(f"rs_gamma should be at least 0 and less than 1: got {rs_gamma}")
        order = self.source.argsort(kind="stable")
        starts = np.searchsorted(self.source[order], range(self.size))
        constant, target, value = self._constant[order], self.target[order], np.zeros(self.size + 1)
        for _ in range(MAX_ITERATIONS):
            before, value = value, np.append(np.maximum.reduceat(constant + rs_gamma * value[target], starts), 0)
            if np.abs(value - before).max() <= TOLERANCE:
                return 0.0 - value
        raise UserError(f"the values of a rewarding cycle do not converge with rs_gamma={rs_gamma}: lower it")

    def _compute_transitions(self, events: Events) -> Transitions:
        true = np.zeros(len(self._atoms), bool)
        true[[self._atoms[atom] for atom in {"True", *events} - {"False"} if atom in self._atoms]] = True
        holds = np.logical_and.reduceat(true[self._literal_atom] == self._literal_value, self._clause_start)
        matching, fired = self._clause_edge[holds], np.full(self.size, len(self.source))
        np.minimum.at(fired, self.source[matching], matching)
        return Transitions(self.target[fired], self._constant[fired], self._reward_functions[fired])


class States:
    """Each state of the machines is a context. `after[signal]` is the step from all of them."""

    def __init__(
        self, tables: TransitionTables, add_rs: bool = False, gamma: float = 0.9, rs_gamma: float = 0.9
    ) -> None:
        self.tables, self.size, self._gamma = tables, tables.size, gamma
        self._potentials = tables.get_potentials(rs_gamma) if add_rs else None
        self.at_start = _make_read_only(*Counterfactuals.at_start(self.size))
        self.after = Cache[MachineInput, Counterfactuals](self._compute_counterfactuals)

    def create_options(self, r_min: float, r_max: float, use_self_loops: bool) -> "Options":
        return Options(self, r_min, r_max, use_self_loops)

    def _compute_counterfactuals(self, signal: MachineInput) -> Counterfactuals:
        transitions = self.tables.transitions[signal.events]
        next_states = np.where(signal.terminated | (transitions.target < 0), TERMINAL_RM_STATE, transitions.target)
        reward, reached = transitions.get_reward(signal.reward_terms), np.zeros(self.size + 1, bool)
        if self._potentials is not None:
            reward = reward + self._gamma * self._potentials[next_states] - self._potentials[:-1]
        reached[next_states] = True
        return _make_read_only(next_states, reward, reached[:-1])


class Options:
    """An option aims at one transition between two states. As a context, it ends when the source state is left."""

    def __init__(self, states: States, r_min: float = 0, r_max: float = 1, use_self_loops: bool = False) -> None:
        self._states, self._r_min, self._r_max = states, r_min, r_max
        targets: dict[int, dict[int, None]] = {}  # dicts, for their order
        for source, target in zip(states.tables.source.tolist(), states.tables.target.tolist(), strict=False):
            targets.setdefault(source, {})[target] = None
        pairs = [
            (source, target)
            for source, successors in targets.items()
            for target in successors
            if target != source or use_self_loops or len(successors) == 1
        ]
        self.size, (self.source, self._target) = len(pairs), np.array(pairs).T
        self.at_start = _make_read_only(*Counterfactuals.at_start(self.size))
        self.after = Cache[MachineInput, Counterfactuals](self._compute_counterfactuals)

    def _compute_counterfactuals(self, signal: MachineInput) -> Counterfactuals:
        next_states, reward, mask = (item[self.source] for item in self._states.after[signal])
        target = self._states.tables.transitions[signal.events].target[self.source]
        achieved, done = (target == self._target) & (target != self.source), next_states != self.source
        bonus = np.where(achieved, self._r_max, self._r_min * done)
        return _make_read_only(np.where(done, TERMINAL_RM_STATE, np.arange(self.size)), reward + bonus, mask)


def _make_read_only(*arrays: np.ndarray) -> Counterfactuals:
    """Make the arrays read-only, since they are cached and shared."""
    for array in arrays:
        array.flags.writeable = False
    return Counterfactuals(*arrays)
