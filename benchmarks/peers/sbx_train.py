"""Train an SBX agent, and print its learning curve as JSON. It runs in SBX's own venv.

`tqc` has the RL Zoo's settings. `sac` is for the walker, with the task-level help that our config has.
The clock runs only during training: imports and every evaluation are free.
"""

import argparse
import json
import math
import time
from typing import Any

import gymnasium
import numpy as np
from sbx import SAC, TQC
from stable_baselines3.common.callbacks import BaseCallback

BOX2D = {"learning_rate": 7.3e-4, "policy_kwargs": {"net_arch": [400, 300]}}
WALKER = {"buffer_size": 300_000, "tau": 0.02, "train_freq": 64, "gradient_steps": 64}
RL_ZOO: dict[str, dict[str, Any]] = {
    "BipedalWalker-v3": {**BOX2D, **WALKER, "gamma": 0.98},
    "LunarLanderContinuous-v3": {**BOX2D, "tau": 0.01},
    "Hopper-v5": {"top_quantiles_to_drop_per_net": 5},
    "HalfCheetah-v5": {},
}
SMALL = {**WALKER, "gamma": 0.96, "learning_rate": 1.5e-3, "policy_kwargs": {"net_arch": [128, 128]}}
ACTION_REPEAT, REWARD_FLOOR, TRAINING_EPISODE_STEPS = 3, -10, 800
MAX_STEPS, STEPS_BETWEEN_EVALUATIONS = 300_000, 5_000
EPISODES, PARALLEL_EPISODES = 50, 10
MAX_WALKER_RETURN = 335  # an evaluation can stop once the threshold is out of reach


class RepeatAction(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, count: int) -> None:
        super().__init__(env)
        self._count = count

    def step(self, action: np.ndarray) -> Any:
        steps = [self.env.step(action)]
        while len(steps) < self._count and not any(steps[-1][2:4]):
            steps.append(self.env.step(action))
        return steps[-1][0], sum(step[1] for step in steps), *steps[-1][2:]


def evaluate(model: Any, env_id: str, repeat: int, first_seed: int, threshold: float) -> float:
    returns: list[float] = []
    while len(returns) < EPISODES:
        envs = {i: RepeatAction(gymnasium.make(env_id), repeat) for i in range(PARALLEL_EPISODES)}
        observations = np.array([env.reset(seed=first_seed + len(returns) + i)[0] for i, env in envs.items()])
        totals = np.zeros(PARALLEL_EPISODES)
        while envs:
            actions, _ = model.predict(observations, deterministic=True)
            for i in list(envs):
                observations[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
                totals[i] += reward
                if terminated or truncated:
                    del envs[i]
        returns += totals.tolist()
        if sum(returns) + MAX_WALKER_RETURN * (EPISODES - len(returns)) < threshold * EPISODES:
            break
    return float(np.mean(returns))


class TimedEvaluation(BaseCallback):
    """Ends training at the threshold, or at the time limit."""

    def __init__(self, env_id: str, repeat: int, threshold: float | None, time_limit: float) -> None:
        super().__init__()
        self.env_id, self.repeat, self.threshold, self.time_limit = env_id, repeat, threshold, time_limit
        self.start, self.curve = time.monotonic(), []

    def _on_step(self) -> bool:
        steps, seconds = self.num_timesteps * self.repeat, time.monotonic() - self.start
        is_learning = self.num_timesteps > self.model.learning_starts
        is_due = self.threshold is not None and is_learning and steps % STEPS_BETWEEN_EVALUATIONS < self.repeat
        if not is_due and seconds < self.time_limit:
            return True
        score = evaluate(self.model, self.env_id, self.repeat, steps, self.threshold or -math.inf)
        self.curve.append({"steps": steps, "seconds": seconds, "score": score})
        self.start = time.monotonic() - seconds
        return is_due and score < self.threshold and seconds < self.time_limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learner", choices=["tqc", "sac"])
    parser.add_argument("env_id", choices=RL_ZOO)
    parser.add_argument("seed", type=int)
    parser.add_argument("--threshold", type=float)
    parser.add_argument("--seconds", type=float, default=math.inf)
    arguments = parser.parse_args()
    env_id, seed = arguments.env_id, arguments.seed
    if arguments.learner == "tqc":
        model, repeat = TQC("MlpPolicy", env_id, learning_starts=10_000, seed=seed, **RL_ZOO[env_id]), 1
    else:
        env = gymnasium.make(env_id, max_episode_steps=TRAINING_EPISODE_STEPS)
        env = RepeatAction(gymnasium.wrappers.ClipReward(env, REWARD_FLOOR), repeat := ACTION_REPEAT)
        model = SAC("MlpPolicy", env, learning_starts=4_000 // repeat, seed=seed, **SMALL)
    evaluation = TimedEvaluation(env_id, repeat, arguments.threshold, arguments.seconds)
    model.learn(MAX_STEPS, evaluation)
    print(json.dumps(evaluation.curve))


if __name__ == "__main__":
    main()
