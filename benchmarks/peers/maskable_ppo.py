"""Train sb3-contrib's MaskablePPO on the routing task, and print its result as JSON. It runs in its own venv.

`default` has the library's settings. `tuned` has more environments, larger batches and a decaying learning rate, which
suit a quick simulator. Imports and the test are off the clock.
"""

import argparse
import json
import time

import numpy as np
import torch
from routing import Routing, compute_mean_gap
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", choices=["default", "tuned"])
    parser.add_argument("seed", type=int)
    parser.add_argument("seconds", type=float)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # its quickest setting for matrices of this size
    deadline, is_tuned = time.monotonic() + arguments.seconds, arguments.settings == "tuned"
    tuned = {
        **{"n_steps": 64, "batch_size": 512, "n_epochs": 4, "gamma": 0.997, "policy_kwargs": {"net_arch": [128, 128]}},
        "learning_rate": lambda _: 2e-3 * max(0.0, deadline - time.monotonic()) / arguments.seconds,
    }
    envs = make_vec_env(Routing, 64 if is_tuned else 1, arguments.seed)
    model = MaskablePPO("MlpPolicy", envs, seed=arguments.seed, **(tuned if is_tuned else {}))
    model.learn(10**9, lambda *_: time.monotonic() < deadline)

    def select_actions(observations: np.ndarray, envs: list[Routing]) -> np.ndarray:
        masks = np.array([env.action_masks() for env in envs])
        return model.predict(observations, deterministic=True, action_masks=masks)[0]

    print(json.dumps({"steps": model.num_timesteps, "gap": compute_mean_gap(select_actions)}))


if __name__ == "__main__":
    main()
