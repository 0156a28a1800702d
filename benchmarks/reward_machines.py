"""The figures of docs/reward-machines.md.

    python benchmarks/reward_machines.py [PART...]

The parts are tables, speed, water, cheetah and muzero. With none named, all are run.
"""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean, median
from typing import Any

import gymnasium
import harness
import numpy as np
from matplotlib.figure import Figure

from lzero_ext import load
from lzero_ext.algorithms.base import RunSettings
from lzero_ext.algorithms.reward_machines.tabular import TabularLearner
from lzero_ext.envs.counterfactuals import get_machines
from lzero_ext.envs.registry import get_env_class
from lzero_ext.training.config import resolve_config
from zoo.reward_machines import RewardMachineWrapper
from zoo.reward_machines.scoring import get_learning_curve, get_normalizers

publish = functools.partial(harness.publish, page="reward-machines")
LEARNERS = {f"{name.upper()}{'+RS' * rs}": (name, rs) for name in ("ql", "crm", "hrm") for rs in (False, True)}
# Each grid's runs, steps, window of episodes and points on its curve.
GRIDS = {
    "Office": ([("Office-v0", seed) for seed in range(20)], 100_000, 400, 100),
    "Craft": ([(f"Craft-M{k}-v0", k) for k in range(3)], 2_000_000, 1_000, 200),
}
SEEDS = range(2)


def compute_learning_curve(label: str, window: int, steps: np.ndarray, run: tuple[str, int]) -> np.ndarray:
    (env_id, seed), (name, shaping) = run, LEARNERS[label]
    keys = {"env": {"type": "reward_machine", "env_id": env_id}, "policy": {"type": name, "use_shaping": shaping}}
    cfg, (env_seeds, acting_seed) = resolve_config(keys), np.random.SeedSequence(seed).spawn(2)
    env, learner = get_env_class(cfg.env.type)(cfg.env.model_dump()), TabularLearner(cfg.policy.model_dump())
    learner.setup(env, RunSettings(acting_seed=acting_seed, max_env_step=int(steps[-1])))
    learner.create_collector(env, env_seeds)
    episodes = []
    while learner.progress.env_steps < steps[-1]:
        episode = learner.run_episode()
        episodes.append((episode.info["task"], episode.episode_return, episode.length))
    del episodes[-1]  # the budget truncated it
    return get_learning_curve(episodes, get_normalizers(gymnasium.make(env_id)), window, steps)


def measure_tables(output_directory: Path) -> None:
    figure, rows = Figure(figsize=(9, 3.6), layout="constrained"), []
    with ProcessPoolExecutor(harness.CORES) as pool:
        for axes, (grid, (runs, budget, window, points)) in zip(figure.subplots(1, 2), GRIDS.items(), strict=True):
            steps, cells = np.linspace(0, budget, points + 1, dtype=int)[1:], []
            for n, learner in enumerate(LEARNERS):
                curves = list(pool.map(functools.partial(compute_learning_curve, learner, window, steps), runs))
                low, middle, high = np.percentile(curves, (25, 50, 75), axis=0)
                axes.plot(steps, middle, f"C{n // 2}", linestyle="--" if n % 2 else "-", label=learner)
                axes.fill_between(steps, low, high, color=f"C{n // 2}", alpha=0.15, linewidth=0)
                passed = f", 0.95 at {steps[middle >= 0.95][0] / 1000:,.0f}k" if middle.max() >= 0.95 else ""
                cells.append(f"**{middle[-1]:.2f}**{passed}")
            axes.set(title=grid, xlabel="steps", ylabel="share of the optimum", xlim=(0, budget))
            axes.locator_params("x", nbins=5)
            axes.xaxis.set_major_formatter(lambda steps, _: f"{steps / 1000:,.0f}k")
            rows.append([f"{grid}, {len(runs)} runs", *cells])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(harness.ROOT / "docs/reward-machines.png", dpi=110)
    publish("tables", ["grid", *LEARNERS], rows)


class PlainLoop(gymnasium.Wrapper):
    """The same tuples, by stepping each reachable state of each machine in turn."""

    def reset(self, **arguments: Any) -> Any:
        self.machines = get_machines(self.env)
        self.reachable, started = set(self.machines.tables.names), super().reset(**arguments)
        self.before = self.machines.features
        return started

    def step(self, action: Any) -> Any:
        *step, info = self.env.step(action)
        machines, events, reached, experience = self.machines, self.unwrapped.get_events(), set(), []
        for rm_id, u in machines.tables.names:
            next_u, reward, done = machines.reward_machines[rm_id].step(u, events, info)
            reached.add((rm_id, next_u))
            if (rm_id, u) in self.reachable:
                obs = machines.get_observation(self.before, rm_id, u, False)
                next_obs = machines.get_observation(machines.features, rm_id, next_u, done)
                experience.append((obs, action, reward, next_obs, done))
        self.reachable, self.before = reached, machines.features
        return *step, {**info, "crm-experience": experience}


def measure_step_microseconds(wrap: Callable[[gymnasium.Env], gymnasium.Env], env_id: str) -> float:
    env, rounds = wrap(gymnasium.make(env_id)), []
    env.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(7, 2_000)).tolist():
        started = time.perf_counter()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        rounds.append(1e6 * (time.perf_counter() - started) / len(actions))
    return median(rounds)


def measure_speed(output_directory: Path) -> None:
    rows, crm = [], functools.partial(RewardMachineWrapper, add_crm=True)
    for env_id in ("Craft-M0-v0", "Water-M0-v0"):
        own_result, plain = measure_step_microseconds(crm, env_id), measure_step_microseconds(PlainLoop, env_id)
        rows.append(
            [
                f"A step of the CRM wrapper on {env_id}",
                f"{own_result:.0f} µs; a plain loop, {plain / own_result:.0f} times that",
            ]
        )
    run = harness.train("zoo.reward_machines.craft.config", 0, output_directory)
    publish(
        "speed", ["of", "time"], [*rows, [f"Craft's whole command: {run.steps:,} steps of CRM", f"{run.seconds:.0f} s"]]
    )


def format_list(numbers: list[float], form: str = ".0f") -> str:
    return " / ".join(format(number, form) for number in numbers)


def run_greedy_episode(run: Path, env_id: str, seed: int) -> tuple[bool, int]:
    """Whether an episode of plain gymnasium finishes its task, and its length."""
    agent, env, steps, over = load(run), gymnasium.make(env_id), 0, False
    obs, _ = env.reset(seed=seed)
    while not over:
        obs, reward, terminated, truncated, _ = env.step(agent.act(obs))
        steps, over = steps + 1, terminated or truncated
    return terminated and reward > 0, steps


def measure_water(output_directory: Path) -> None:
    rows = []
    for name in ("deep_ql", "deep_crm"):
        command = f"zoo.reward_machines.water.config policy.type={name} env.env_id="
        runs = [harness.train(f"{command}Water-single-M{seed}-v0", seed, output_directory) for seed in range(3)]
        curves = [[1000 * each["return_per_step"] for each in run.records if "return_per_step" in each] for run in runs]
        scores = (format_list([summary(each) for each in curves], ".1f") for summary in (mean, lambda each: each[-1]))
        rows.append([f"`{name}`", *scores, format_list([run.seconds for run in runs])])
    publish("water", ["learner", "successes in 1,000 steps, over the run", "and at its end", "seconds"], rows)


def measure_cheetah(output_directory: Path) -> None:
    run = harness.train("zoo.reward_machines.cheetah.config", 0, output_directory)
    finished, steps = zip(
        *(run_greedy_episode(run.directory, "Half-Cheetah-RM2-v0", n) for n in range(100)), strict=True
    )
    row = ["`deep_hrm`", sum(finished), f"{median(steps):.0f}", f"{run.seconds:.0f}"]
    publish("cheetah", ["learner", "held-out episodes finished, of 100", "median length", "seconds"], [row])


def measure_muzero(output_directory: Path) -> None:
    def steps(run: harness.Run) -> str:
        summary = run.summary
        return f"{run.steps / 1000:.0f}k" + ("" if summary["solved"] else f", with {summary['eval_return']:.0%} done")

    rows = []
    for on in ("true", "false"):
        command = f"zoo train configs/office_muzero.py policy.use_counterfactuals={on}"
        runs = [harness.train(command, seed, output_directory) for seed in SEEDS]
        rows.append([on, " / ".join(map(steps, runs)), format_list([run.seconds for run in runs])])
    publish("muzero", ["`use_counterfactuals`", "steps until all four tasks are done", "seconds"], rows)


if __name__ == "__main__":
    harness.run_parts(__doc__, measure_tables, measure_speed, measure_water, measure_cheetah, measure_muzero)
