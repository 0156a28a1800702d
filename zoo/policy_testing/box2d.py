"""The LunarLander and BipedalWalker test domains."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.policy_testing.action_log import ActionLoggingEnv
from zoo.policy_testing.builtin_domain import BuiltinDomain
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.states import ActionLog, EnvState, Outcome, RngState, Rollout
from zoo.policy_testing.terrain import HEIGHT, WIDTH, LanderTerrain, Terrain

HULL, LEG, GRASS, ROCK = "#6b4fd8", "#b0609a", "#7fb069", "#8a8f98"
ActionsAndOutcome = tuple[np.ndarray, Outcome]


class Box2DDomain(BuiltinDomain):
    env: ActionLoggingEnv
    snapshot_class, fps, batch_sizes = ActionLog, 50, (1, 16)

    def __init__(self, env_id: str, terrain_class: type[Terrain]) -> None:
        self._factory = functools.partial(ActionLoggingEnv, env_id, terrain_class)
        self.is_stochastic = terrain_class is LanderTerrain
        self.env, self._rollout_envs = self._factory(), list[ActionLoggingEnv]()

    def sample_variants(self, state: EnvState, harder: bool, rng: np.random.Generator, attempts: int) -> list[EnvState]:
        self.restore(state)
        action_log = self.env.get_snapshot()
        changes = dict.fromkeys(self.env.terrain_editor.sample_variants(harder, rng, attempts))
        return [EnvState(action_log.with_edit(*change), state.rng_state) for change in changes]

    def get_static_geometry(self) -> dict[str, Any]:
        ground = [
            (outline.tolist(), ROCK if n or self.is_stochastic else GRASS)
            for n, outline in enumerate(self.env.terrain_editor.get_outlines())
        ]
        shapes = [
            (body.fixtures[0].shape.vertices, HULL if n == 0 else LEG)
            for n, body in enumerate(self.env.terrain_editor.bodies)
        ]
        legend = {HULL: "hull", LEG: "legs", GRASS: "ground", ROCK: "ground" if self.is_stochastic else "obstacle"}
        camera = {"view": (WIDTH, HEIGHT + 1), "follows": not self.is_stochastic}
        return {**camera, "ground": ground, "shapes": shapes, "legend": legend}

    def get_poses(self) -> list[tuple[float, float, float]]:
        return [(*body.position, body.angle) for body in self.env.terrain_editor.bodies]

    def _set_rng_state(self, rng_state: RngState) -> None:
        _set_rng_state(self.env, rng_state)

    def _run_batch(self, policy: Policy, starts: Sequence[EnvState]) -> list[Rollout]:
        self._rollout_envs += [self._factory() for _ in range(len(starts) - len(self._rollout_envs))]
        for env, start in zip(self._rollout_envs, starts, strict=False):
            env.restore(start.world)
            _set_rng_state(env, start.rng_state)
        results = _run_to_end(policy, self._rollout_envs[: len(starts)])
        return [Rollout(start, *item) for start, item in zip(starts, results, strict=True)]


def _set_rng_state(env: ActionLoggingEnv, rng_state: RngState) -> None:
    if RngState.of(env.np_random) != rng_state:
        env.edit("generator", rng_state)


def _run_to_end(policy: Policy, envs: Sequence[ActionLoggingEnv]) -> list[ActionsAndOutcome]:
    actions_taken, outcomes, active = [list[Any]() for _ in envs], dict[int, Outcome](), list(range(len(envs)))
    while active:
        actions = policy.act(np.array([envs[n].observation for n in active]))
        for n, action in zip(active, actions.tolist() if policy.discrete else actions, strict=True):
            for _ in range(policy.action_repeat):
                actions_taken[n].append(action)
                reward, terminated, truncated = envs[n].step_unchecked(action)
                if terminated or truncated:
                    outcomes[n] = Outcome.of(reward, terminated)
                    break
        active = [n for n in active if n not in outcomes]
    return [(np.array(actions), outcomes[n]) for n, actions in enumerate(actions_taken)]
