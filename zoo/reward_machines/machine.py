"""One reward machine, stepped one state at a time."""

import functools
from collections.abc import Collection, Mapping
from typing import Any, Self

from zoo.reward_machines.files import File, read_text
from zoo.reward_machines.tables import TransitionTables
from zoo.reward_machines.task_file import TERMINAL, parse_task


class RewardMachine:
    """Stateless: each call to `step` takes the current state `u`."""

    terminal_u = TERMINAL
    potentials: dict[int, float]  # by state, set by `add_reward_shaping`

    def __init__(self, file: File) -> None:
        self.task = parse_task(read_text(file), str(file))

    @classmethod
    def from_text(cls, text: str, name: str = "the task") -> Self:
        machine = cls.__new__(cls)
        machine.task = parse_task(text, name)
        return machine

    @property
    def u0(self) -> int:
        return self.task.initial

    def reset(self) -> int:
        return self.u0

    def get_states(self) -> list[int]:
        return list(self.task.states)

    def get_next_state(self, u: int, true_props: Collection[str]) -> int:
        events = self._tables.create_signal(true_props, {}, False).events
        target = self._tables.transitions[events].target[self._get_index(u)]
        return TERMINAL if target < 0 else self.task.states[target]

    def add_reward_shaping(self, gamma: float = 0.9, rs_gamma: float = 0.9) -> None:
        potentials = self._tables.get_potentials(rs_gamma).tolist()
        self.gamma, self.potentials = gamma, dict(zip([*self.task.states, TERMINAL], potentials, strict=True))

    def step(
        self,
        u: int,
        true_props: Collection[str],
        s_info: Mapping[str, Any] | None = None,
        add_rs: bool = False,
        env_done: bool = False,
    ) -> tuple[int, float, bool]:
        """Return the next state, the reward, and whether it is terminal. `env_done` excludes truncation."""
        signal = self._tables.create_signal(true_props, s_info or {}, env_done)
        next_u = self.get_next_state(u, signal.events)
        reward = float(self._tables.transitions[signal.events].get_reward(signal.reward_terms, self._get_index(u)))
        if add_rs:
            if not hasattr(self, "potentials"):
                raise RuntimeError("call add_reward_shaping() before a step with add_rs")
            reward += self.gamma * self.potentials[TERMINAL if env_done else next_u] - self.potentials[u]
        return next_u, reward, next_u == TERMINAL

    @functools.cached_property
    def _tables(self) -> TransitionTables:
        return TransitionTables([self.task])

    def _get_index(self, u: int) -> int:
        if (0, u) not in self._tables.indices:
            raise ValueError(f"cannot step from {u}: " + ("it is terminal" if u == TERMINAL else "it is not a state"))
        return self._tables.indices[0, u]
