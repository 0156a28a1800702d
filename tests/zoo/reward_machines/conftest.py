import random

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from zoo.reward_machines import RewardMachine


class Tape(gymnasium.Env):
    """Reports the events on its tape, and observes how far along it is."""

    observation_space, action_space = Box(0, 100, (1,)), Discrete(2)

    def __init__(self, tape, terminate_at=None):
        self.tape, self.terminate_at = tape, terminate_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        info = {"reward_forward": float(self.steps), "reward_ctrl": -0.25}
        return np.full(1, self.steps, np.float32), 99.0, self.steps == self.terminate_at, False, info

    def get_events(self):
        return self.tape[self.steps - 1]


class Naive:
    """A random machine, as a list of edges that is read from the top at every step."""

    def __init__(self, rng: random.Random):
        self.states = sorted(rng.sample(range(20), rng.randint(1, 5)))
        self.initial, self.edges = rng.choice(self.states), []
        for source in rng.sample(self.states * 3, 3 * len(self.states)):
            atoms = ["a", "b", "c", "a", "b", "c", "True", "False"]
            clauses = [
                [(rng.randint(0, 2), rng.choice(atoms)) for _ in range(rng.randint(1, 2))]
                for _ in range(rng.randint(1, 2))
            ]
            pay = rng.choice([0, 1, -2.5, "RewardControl", "RewardForward", "RewardBackwards"])
            self.edges.append((source, rng.choice([*self.states * 3, 20, 21, -1]), clauses, pay))

    @property
    def machine(self):
        lines = [str(self.initial), "[20, 21]"]
        for source, target, clauses, pay in self.edges:
            formula = "|".join("&".join("!" * nots + atom for nots, atom in clause) for clause in clauses)
            reward = f"{pay}()" if isinstance(pay, str) else f"ConstantRewardFunction({pay})"
            lines.append(f"({source},{target},'{formula}',{reward})")
        return RewardMachine.from_text("\n".join(lines))

    def step(self, state, events, run):
        """The next state, or None if no edge matches; and the reward."""
        for source, target, clauses, pay in self.edges:
            holds = (all((atom in {"True", *events}) == (nots != 1) for nots, atom in clause) for clause in clauses)
            if source == state and any(holds):
                rates = {"RewardControl": -0.25, "RewardForward": run - 0.25, "RewardBackwards": -run - 0.25}
                return (target if target in self.states else -1), rates.get(pay, pay)
        return None, 0

    def potential(self, state, rs_gamma):
        value = {}
        for _ in range(60):
            value = {
                u: max(
                    (0 if isinstance(pay, str) else pay) + rs_gamma * value.get(target, 0)
                    for source, target, _, pay in self.edges
                    if source == u
                )
                for u in self.states
            }
        return -value.get(state, 0)


@pytest.fixture
def tape():
    return Tape


@pytest.fixture
def naive():
    return Naive
