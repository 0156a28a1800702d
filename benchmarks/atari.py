"""The figures of docs/atari.md.

    python benchmarks/atari.py [PART...]

The parts are games, steps, throughput and pong. With none named, all are run.
"""

import functools
import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import ale_py
import gymnasium
import harness
import numpy as np

from lzero_ext.api import run_training
from lzero_ext.training.config import resolve_config
from lzero_ext.training.sources import read_file
from zoo.atari import atari_test_env_factory, atari_train_env_factory
from zoo.atari.games import get_rom_names

publish = functools.partial(harness.publish, page="atari")
FACTORIES = (atari_train_env_factory, atari_test_env_factory)


def time_random_steps(env: gymnasium.Env, count: int) -> float:
    """The seconds of that many random steps, without the resets."""
    seconds = 0.0
    for action in np.random.default_rng(0).integers(env.action_space.n, size=count):
        started = time.perf_counter()
        observation, _, *over, _ = env.step(action)
        seconds += time.perf_counter() - started
        assert observation.shape == env.observation_space.shape
        if any(over):
            env.reset()
    return seconds


def measure_games(output_directory: Path) -> None:
    ids = [env_id for env_id in get_rom_names() if env_id.startswith("ALE/")]
    for env_id in ids:
        for factory in FACTORIES:
            with factory(env_id, 0, 0, frame_stack=4) as env:
                assert env.reset()[0] in env.observation_space
                time_random_steps(env, 20)
    print(f"All {len(ids)} games reset and step through both factories.")


def measure_steps(output_directory: Path) -> None:
    rows = []
    for game in ("Pong", "MontezumaRevenge"):
        bare = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"{game}NoFrameskip-v4"))
        envs = [bare, *(factory(f"ALE/{game}-v5", 0, 0, frame_stack=4) for factory in FACTORIES)]
        for env in envs:
            env.reset(seed=0)
        peer_result, *own_result = np.transpose(
            [[time_random_steps(env, 50) for env in envs] for _ in range(150)]
        )  # short turns share drift
        rows.append(
            [game, f"{50 / median(peer_result):,.0f}", *(f"{median(peer_result / each):.2f}x" for each in own_result)]
        )
    publish("steps", ["game", "steps a second of bare `AtariPreprocessing`", "train factory", "test factory"], rows)


def measure_throughput(output_directory: Path) -> None:
    os.environ["ALE_PY_ROM_DIR"] = str(Path(ale_py.__file__).with_name("roms"))  # its older ale-py ships none
    peer_result = harness.run_peer("lightzero", "lightzero_pong.py", output_directory)
    keys = {"env": {"eval_max_episode_steps": 2}, "policy": {"device": "cpu", "random_collect_steps": 400}}
    keys["policy"]["replay_buffer_size"] = 10_000
    seconds = []
    for budget in (432, 432, 688):  # the first compiles, and the second takes out what does not grow with the steps
        cfg = resolve_config(
            read_file(Path(peer_result["file"])),
            keys,
            {"exp_name": tempfile.mkdtemp(dir=output_directory), "max_env_step": budget},
        )
        seconds.append(json.loads((run_training(cfg).directory / "summary.json").read_text())["wall_seconds"])
    own_result = 256 / (seconds[2] - seconds[1])
    rate = 1 / (peer_result["seconds_a_step"] + cfg.policy.replay_ratio * peer_result["seconds_an_update"])
    row = ["training steps a second", f"{rate:.2f}", f"{own_result:.1f}", f"{own_result / rate:.1f}x"]
    publish("throughput", ["on `atari_muzero_config.py`", "LightZero", "lzero-ext", "ratio"], [row])


def pong(output_directory: Path, seeds: tuple[int, ...] = (0,)) -> None:
    rows = []
    for seed in seeds:
        done = harness.train("zoo.atari.config", seed, output_directory)
        summary, scored = (
            done.summary,
            [each for each in done.records if "eval_return" in each],
        )
        ahead = next((each for each in scored if each["eval_return"] > 0), None)
        when = f"{ahead['env_step']:,} steps, {ahead['wall_seconds']:.0f} s" if ahead else "never"
        score = f"{summary['eval_return']:.1f} over {summary['eval_episodes']} games"
        rows.append([seed, f"{done.steps:,}", f"{done.seconds:.0f}", score, when])
    publish("pong", ["seed", "steps", "seconds", "mean score", "first evaluation above 0"], rows)


if __name__ == "__main__":
    harness.run_parts(__doc__, measure_games, measure_steps, measure_throughput, pong)
