"""The MuZero family as an ordinary policy of DI-engine's own `serial_pipeline`."""

import subprocess
import sys

SCRIPT = """
import gymnasium, numpy as np
from ding.entry import serial_pipeline
from zoo.classic_control.cartpole.config import create_config, main_config

main_config.env.evaluator_env_num, main_config.env.stop_value = 8, 150
policy = serial_pipeline([main_config, create_config], seed=0, max_env_step=20_000)
env, returns = gymnasium.make("CartPole-v1"), []
for seed in range(10**6, 10**6 + 5):
    (observation, _), done, step_count = env.reset(seed=seed), False, 0
    while not done:
        obs = dict(observation=observation, action_mask=np.ones(2), to_play=-1, timestep=step_count)
        observation, _, terminated, truncated, _ = env.step(policy.eval_mode.forward({0: obs})[0]["action"].item())
        done, step_count = terminated or truncated, step_count + 1
    returns.append(step_count)
print(np.mean(returns))
"""


def test_the_cartpole_config_learns(root, tmp_path):
    """In a process of its own, since DI-engine's pipeline changes global state. A random policy scores 22."""
    command = [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(root)!r})" + SCRIPT]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr[-2_000:]
    assert float(result.stdout.split()[-1]) > 100
