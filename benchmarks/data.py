"""Offline training beside behaviour cloning, steps to solve with demonstrations, and bit flipping with hindsight.

    python benchmarks/data.py [offline] [mountain_car] [walker] [bits]

The figures are steps and returns, so the machine need not be idle. Each part takes up to 20 minutes of one core.
A run, a dataset or a score that is already in the output directory is used again.
"""

import copy
import itertools
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean, median
from typing import Any

import gymnasium
import minari
import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete, MultiBinary
from harness import FIRST_TEST_SEED, ROOT, Run, publish, run_parts
from torch import nn

from lzero_ext import collect, load
from lzero_ext.training.resume import resolve_run_config
from lzero_ext.training.sources import read_layers
from lzero_ext.training.trainer import Plugins, run_trainer

SEEDS = range(3)
WALKER, MOUNTAIN_CAR = (
    str(ROOT / f"zoo/{name}/config.py") for name in ("box2d/bipedalwalker", "classic_control/mountain_car")
)
WALKER_ID, ACTION_REPEAT, TEST_EPISODES = "BipedalWalker-v3", 3, 30
OFFLINE_UPDATES, CLONING_UPDATES, EVALUATION_COUNT, SELECTION_EPISODES = 3_000, 6_000, 3, 4

type Policy = Callable[[Any, np.ndarray], Any]  # from a batch of observations, and which of them start an episode


class BitFlipping(gymnasium.Env):
    """The task of Andrychowicz et al. (2017): flip one bit at each step, to match a random goal in as many steps."""

    observation_space = Dict(achieved_goal=MultiBinary(15), desired_goal=MultiBinary(15))
    action_space = Discrete(15)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, 15), dtype=np.int8)
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action: Any) -> Any:
        self.bits = self.bits ^ (np.arange(15) == action)
        observation, goals = {"achieved_goal": self.bits, "desired_goal": self.goal}, (self.bits, self.goal, {})
        return observation, self.compute_reward(*goals), self.compute_terminated(*goals), False, {}

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> bool:
        return achieved_goal.tobytes() == desired_goal.tobytes()

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> float:
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0


def train_run(source: str, directory: Path, policy: dict[str, Any], **keys: Any) -> None:
    """Start or resume a run, with no curve and no video."""
    keys |= {"exp_name": str(directory), "policy": {"use_second_core": False, **policy}}
    cfg = resolve_run_config(*read_layers(source, keys, resume=True), resume=True)
    run_trainer(cfg, True, Plugins(plot_curve=lambda *_: None, record_agent=lambda *_: None))


def train_once(source: str, directory: Path, **keys: Any) -> Run:
    if not (directory / "summary.json").exists():
        train_run(source, directory, {}, **keys)
    return Run(directory, 0.0)


def collect_once(run: Run, episode_count: int) -> str:
    if not (path := run.directory.with_name(f"{run.directory.name}-dataset")).exists():
        collect(run.directory, path, episode_count, deterministic=False)
    return str(path)


def run_episodes(policy: Policy, env_id: str, episode_count: int, first_seed: int = FIRST_TEST_SEED) -> np.ndarray:
    """Return the returns of `policy` in plain gymnasium. A finished episode repeats its last observation."""
    envs = [gymnasium.make(env_id) for _ in range(episode_count)]
    observations = [env.reset(seed=first_seed + index)[0] for index, env in enumerate(envs)]
    returns, is_running, starts = np.zeros(episode_count), np.ones(episode_count, bool), np.ones(episode_count, bool)
    while is_running.any():
        actions, starts = policy(observations, starts), np.zeros(episode_count, bool)
        for index in np.flatnonzero(is_running):
            observations[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            returns[index], is_running[index] = returns[index] + float(reward), not (terminated or truncated)
    return returns


def load_policy(directory: Path, checkpoint: str = "best") -> Policy:
    agent = load(directory, checkpoint=checkpoint)
    return lambda observations, starts: agent.act_batch(observations, episode_starts=starts)


def score_once(path: Path, create_policy: Callable[..., Policy], *arguments: Any) -> float:
    if not path.exists():
        path.write_text(json.dumps(run_episodes(create_policy(*arguments), WALKER_ID, TEST_EPISODES).tolist()))
    print(path.name, score := mean(json.loads(path.read_text())), file=sys.stderr, flush=True)
    return score


def clone_behaviour(dataset: str, episode_fraction: float, seed: int) -> Policy:
    """Regress the actions of the best episodes on their observations.

    It gets the agent's action repeat, standardized inputs, and as many evaluations to select a checkpoint from.
    """
    episodes = sorted(minari.MinariDataset(Path(dataset, "data")), key=lambda episode: -episode.rewards.sum())
    episodes = episodes[: round(episode_fraction * len(episodes))]
    inputs = torch.tensor(np.concatenate([episode.observations[:-1:ACTION_REPEAT] for episode in episodes]))
    actions = torch.tensor(np.concatenate([episode.actions[::ACTION_REPEAT] for episode in episodes]))
    center, scale = inputs.mean(0), inputs.std(0).clamp(min=0.1)
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(24, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 4), nn.Tanh())
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    schedule, checkpoints = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, CLONING_UPDATES), []
    for update in range(1, CLONING_UPDATES + 1):
        rows = torch.randint(len(inputs), (256,))
        optimizer.zero_grad()
        nn.functional.mse_loss(network((inputs[rows] - center) / scale), actions[rows]).backward()
        optimizer.step()
        schedule.step()
        if update % (CLONING_UPDATES // EVALUATION_COUNT) == 0:
            checkpoints.append(copy.deepcopy(network).requires_grad_(False))

    def create_policy(checkpoint: nn.Module) -> Policy:
        repeats: list[np.ndarray] = []

        def act(observations: Any, starts: np.ndarray) -> np.ndarray:
            if starts.all() or not repeats:
                repeats[:] = [
                    checkpoint((torch.tensor(np.array(observations)) - center) / scale).numpy()
                ] * ACTION_REPEAT
            return repeats.pop()

        return act

    policies = map(create_policy, checkpoints)
    return max(policies, key=lambda policy: run_episodes(policy, WALKER_ID, SELECTION_EPISODES, 1_000 * seed).mean())


def format_numbers(numbers: Iterable[float], digits: int = 0) -> str:
    return " / ".join(f"{number:.{digits}f}" for number in numbers)


def measure_offline(output_directory: Path) -> None:
    directory, env = output_directory.absolute() / "data", {"stop_value": None, "n_test_episode": 1}
    agent = train_once(WALKER, directory / "mediocre", max_env_step=20_000, env=env)
    dataset = collect_once(agent, 50)
    keys = {"dataset": dataset, "offline": True, "max_train_iter": OFFLINE_UPDATES, "env": env}
    stored_return = mean(episode.rewards.sum() for episode in minari.MinariDataset(Path(dataset, "data")))
    scores = {
        "the dataset": [stored_return],
        "the agent that collected it": [score_once(directory / "mediocre.json", load_policy, agent.directory)],
        "`offline=true`": [
            score_once(
                directory / f"offline{seed}.json",
                load_policy,
                train_once(WALKER, directory / f"offline{seed}", seed=seed, **keys).directory,
            )
            for seed in SEEDS
        ],
    }
    for label, fraction in (("behaviour cloning", 1.0), ("cloning the best 20% of the episodes", 0.2)):
        paths = {seed: directory / f"cloning{fraction}-{seed}.json" for seed in SEEDS}
        scores[label] = [score_once(path, clone_behaviour, dataset, fraction, seed) for seed, path in paths.items()]
    publish("offline", ["policy", "mean return"], [(name, format_numbers(row)) for name, row in scores.items()], "data")


def compare_demonstrations(name: str, source: str, episode_count: int, output_directory: Path) -> None:
    directory = output_directory.absolute() / "data"
    dataset = collect_once(train_once(source, directory / f"{name}0"), episode_count)
    runs = {
        f"{episode_count} episodes": [
            train_once(source, directory / f"{name}-demonstrations{seed}", seed=seed, dataset=dataset) for seed in SEEDS
        ],
        "none": [train_once(source, directory / f"{name}{seed}", seed=seed) for seed in SEEDS],
    }
    rows = []
    for label, seeds in runs.items():
        thousands, returns = [run.steps / 1000 for run in seeds], [run.summary["eval_return"] for run in seeds]
        solved = f"{sum(run.summary['solved'] for run in seeds)} of {len(seeds)}"
        rows.append(
            (label, f"**{median(thousands):.0f}**: {format_numbers(thousands)}", format_numbers(returns), solved)
        )
    publish(
        name,
        [f"demonstrations for the {name.replace('_', ' ')}", "thousands of steps", "mean return", "solved"],
        rows,
        "data",
    )


def measure_mountain_car(output_directory: Path) -> None:
    compare_demonstrations("mountain_car", MOUNTAIN_CAR, 20, output_directory)


def measure_walker(output_directory: Path) -> None:
    compare_demonstrations("walker", WALKER, 10, output_directory)


def measure_bits(output_directory: Path) -> None:
    gymnasium.register(env_id := "BitFlipping-v0", BitFlipping, max_episode_steps=15)
    columns: dict[int, list[float]] = {15_000: [], 22_000: []}
    for seed, budget in itertools.product(SEEDS, columns):
        directory = output_directory.absolute() / f"data/bits{seed}"
        if not (path := directory.with_name(f"bits{seed}-{budget}.json")).exists():
            keys = {"seed": seed, "max_env_step": budget, "env": {"n_evaluator_episode": 20}}
            train_run(env_id, directory, {"use_hindsight": True}, **keys)
            path.write_text(json.dumps(run_episodes(load_policy(directory, "latest"), env_id, 500).tolist()))
        columns[budget].append(100 * mean(score > -15 for score in json.loads(path.read_text())))
        print(path.name, columns[budget][-1], file=sys.stderr, flush=True)
    rows = [(f"{budget:,}", format_numbers(successes, 1)) for budget, successes in columns.items()]
    publish("bits", ["steps", "% of 500 held-out goals reached"], rows, "data")


if __name__ == "__main__":
    torch.set_num_threads(1)
    run_parts(__doc__, measure_offline, measure_mountain_car, measure_walker, measure_bits)
