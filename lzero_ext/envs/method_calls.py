"""Calls of an environment's own methods from a callback, which are logged so that a new instance can repeat them."""

import copy
from collections import deque
from typing import Any, NamedTuple

import gymnasium

from lzero_ext.envs.wrappers import decode_value, encode_value, get_state_owners
from lzero_ext.errors import UserError
from lzero_ext.utils.serialization import State

STATE_KEY = "method_calls"  # beside the layers' states in an environment's persistent state


class MethodCall(NamedTuple):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def key(self) -> tuple[Any, ...]:
        """A later call with the same key supersedes this one. Leading names and indices select what a call sets."""
        return self.name, *(value for value in self.args[:-1] if isinstance(value, str | int)), *sorted(self.kwargs)

    def invoke(self, env: gymnasium.Env) -> Any:
        """Call the method of the outermost layer that has it, with a copy of the arguments."""
        if self.name in ("reset", "step", "close") or self.name.startswith("_"):
            raise UserError(f"a callback cannot call {self.name}: only public methods other than reset, step and close")
        for layer in get_state_owners(env):
            if callable(method := getattr(layer, self.name, None)):
                return method(*copy.deepcopy(self.args), **copy.deepcopy(self.kwargs))
        raise UserError(f"a callback called {self.name}, and {env} has no such method")


class MethodCallLog:
    """The last call of each key before the episode in progress, and every call within it, at its timestep."""

    def __init__(self) -> None:
        self.before_episode: dict[tuple[Any, ...], MethodCall] = {}
        self._in_episode: list[tuple[int, MethodCall]] = []
        self.scheduled: deque[tuple[int, MethodCall]] = deque()  # those of a loaded episode, yet to be repeated

    def invoke(self, call: MethodCall, env: gymnasium.Env, timestep: int | None) -> Any:
        """`timestep` is None between episodes."""
        result = call.invoke(env)
        self._in_episode.append((timestep or 0, call))
        if timestep is None:
            self.end_episode()
        return result

    def invoke_scheduled(self, env: gymnasium.Env, timestep: int) -> None:
        while self.scheduled and self.scheduled[0][0] <= timestep:
            self.invoke(self.scheduled.popleft()[1], env, timestep)

    def end_episode(self) -> None:
        for _, call in self._in_episode:
            self.before_episode.pop(call.key, None)  # so that the order is that of the last calls
            self.before_episode[call.key] = call
        self._in_episode = []

    def state_dict(self) -> State:
        calls = list(self.before_episode.values()), [*self._in_episode, *self.scheduled]
        return {STATE_KEY: encode_value(calls, "a call of an environment's method")} if any(calls) else {}

    def load_state_dict(self, state: State) -> None:
        before, within = decode_value(state[STATE_KEY]) if STATE_KEY in state else ((), ())
        self.before_episode = {call.key: call for call in map(MethodCall._make, before)}
        self._in_episode, self.scheduled = [], deque((timestep, MethodCall(*call)) for timestep, call in within)
