"""`compare` gives equal budgets, writes what its runs scored, resumes, and refuses mistakes at the start."""

import csv
import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from lzero_ext import compare, train
from lzero_ext.distributed.comparison_config import parse_seeds, resolve_experiments
from lzero_ext.errors import DivergedError, RunError
from lzero_ext.training.callbacks import Callback

SHARED = {
    "exp_name": "out",
    "max_env_step": 120,
    "eval_step_interval": 40,
    "env": {"collector_env_num": 4, "evaluator_env_num": 2, "n_evaluator_episode": 2, "n_test_episode": 3},
}
PPO = {"policy": {"collect": {"n_sample": 40}, "learn": {"batch_size": 40, "epoch_per_collect": 1}}}


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def read_evaluations(run):
    records = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [(record["env_step"], record["eval_return"]) for record in records if "eval_return" in record]


def test_types_use_the_whole_budget_and_are_evaluated_at_equal_steps(zoo):
    """Any policy reaches the source's stop_value, and PPO has none of its keys under policy."""
    policy = {"type": "gumbel_muzero", "num_simulations": 2, "batch_size": 8, "use_second_core": False}
    env = {**SHARED["env"], "env_id": "CartPole-v1", "stop_value": 1}
    Path("source.yaml").write_text(json.dumps({**SHARED, "max_train_iter": 1, "env": env, "policy": policy}))
    keys = ["ppo.policy.collect.n_sample=40", "ppo.policy.learn.batch_size=40", "muzero.policy.replay_ratio=0.1"]
    status, output = zoo("compare", "source.yaml", "--types", "ppo,muzero", "--seeds", "0,3", *keys)
    assert status == 0, output
    rows = read_csv("out-compare/results.csv")
    assert [(row["type"], row["seed"], row["env_steps"]) for row in rows] == [
        (name, seed, "120") for name in ("ppo", "muzero") for seed in "03"
    ]
    for row in rows:
        run = Path("out-compare", row["type"], f"seed{row['seed']}")
        assert [step for step, _ in read_evaluations(run)] == [40, 80, 120]
        assert float(row["eval_return"]) == json.loads((run / "summary.json").read_text())["eval_return"]
    printed_mean = re.search(r"\| ppo \| 2 finished \| (\S+)", output)[1]
    assert float(printed_mean) == pytest.approx(np.mean([float(row["eval_return"]) for row in rows[:2]]), abs=0.051)
    assert "num_simulations: 2" in Path("out-compare/muzero/seed3/config.yaml").read_text()
    assert Path("out-compare/comparison.pdf").read_bytes().startswith(b"%PDF")

    assert zoo("plot", "out-compare", "--statistic", "iqm", "--out", "figure.svg")[0] == 0
    labels = re.findall(r"<!-- +(.*) -->", Path("figure.svg").read_text())
    assert labels[-3:] == ["IQM of 2 seeds, with 95% bootstrap confidence intervals", "PPO", "MuZero"]


class Saboteur(Callback):
    """Kills its process in seed 1 if the file `kill` exists. Seed 2 diverges, and it stops seed 3."""

    def on_episode(self, run, episode):
        if run.config.seed == 1 and run.env_steps > 80 and Path("kill").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        if run.config.seed == 2:
            raise DivergedError("a loss is not finite")
        if run.config.seed == 3:
            run.stop()


def test_a_killed_comparison_resumes_with_more_seeds_to_the_results_of_train(zoo):
    config = {**SHARED, "ppo": PPO, "callbacks": [Saboteur()]}
    Path("kill").touch()
    with pytest.raises(RunError, match="died"):
        compare("CartPole-v1", ["ppo"], [0, 1], config, parallel=1)
    Path("kill").unlink()
    finished_metrics = Path("out/ppo/seed0/metrics.jsonl").read_text()
    rows = compare("CartPole-v1", ["ppo"], range(4), config, resume=True)
    assert [row["status"] for row in rows] == ["finished", "finished", "diverged", "stopped by a callback"]
    assert read_csv("out/results.csv")[2]["eval_return"] == ""
    assert Path("out/ppo/seed0/metrics.jsonl").read_text() == finished_metrics

    env, policy = {**SHARED["env"], "stop_value": None}, {**PPO["policy"], "type": "ppo"}
    train("CartPole-v1", {**SHARED, "exp_name": "single", "seed": 1, "env": env, "policy": policy})
    assert read_evaluations("out/ppo/seed1") == read_evaluations("single")
    assert rows[1]["eval_return"] == json.loads(Path("single/summary.json").read_text())["eval_return"]

    command = ["compare", "CartPole-v1", "--types", "ppo", "exp_name=out", "eval_step_interval=40", "--resume"]
    command += ["env.n_evaluator_episode=2", "env.n_test_episode=3"]
    assert "seeds omits 3" in zoo(*command, "--seeds", "0-2", "max_env_step=120")[1]
    assert "max_env_step was 120 and is now 200" in zoo(*command, "max_env_step=200")[1]
    (path := Path("out/ppo/seed1/config.yaml")).write_text(path.read_text().replace("step: 120", "step: 999"))
    assert "seed1: max_env_step was 999" in zoo(*command, "max_env_step=120")[1]
    (path := Path("out/comparison.json")).write_text(
        path.read_text().replace('"format_version": 1', '"format_version": 2')
    )
    assert "reads comparisons of format 1" in zoo(*command, "max_env_step=120")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--types ppo,sac", "sac: sac cannot take the discrete actions"),
        ("--types muzero,ppo policy.num_simulations=2", "ppo: unknown key policy.num_simulations"),
        ("--types muzero,pop", "policy.type 'pop' is not supported"),
        ("--types ppo,ppo", "distinct names"),
        ("--types ../ppo", "should be an identifier"),
        ("--types ppo dqn.policy.nstep=3", "dqn is neither a config key nor one of the types"),
        ("--types ppo,dqn dqn.max_env_step=5", "set it for all types at once"),
        ("--types ppo env.stop_value=5", "every run uses the whole budget"),
        ("--types ppo policy.eval_freq=5", "set eval_step_interval"),
        ("--types ppo --seeds 4-0", "its lower end"),
        ("--types ppo --seeds 0-99999999999", "1 to 1,000 distinct"),
        ("--types ppo --seeds 0-2,2", "distinct"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(arguments, message, zoo):
    status, output = zoo("compare", "CartPole-v1", *arguments.split())
    assert (status, message in output, list(Path().iterdir())) == (2, True, []), output


def test_a_name_with_its_own_type_is_a_variant():
    overrides = {"shallow.policy.type": "muzero", "shallow.policy.num_simulations": 2, "policy.batch_size": 7}
    shallow, default = (
        cfg for _, cfg in resolve_experiments("CartPole-v1", "shallow,muzero", overrides, None).values()
    )
    assert (shallow.policy.type, shallow.policy.num_simulations, shallow.policy.batch_size) == ("muzero", 2, 7)
    assert (default.policy.num_simulations > 2, default.policy.batch_size) == (True, 7)
    assert parse_seeds("7, 0-2") == [7, 0, 1, 2]


def test_types_with_other_defaults_get_one_budget_and_the_same_episode_counts():
    configs = [cfg for _, cfg in resolve_experiments("CartPole-v1", "ppo,gumbel_alphazero", {}, None).values()]
    schedules = {(cfg.max_env_step, cfg.eval_step_interval, cfg.env.n_evaluator_episode) for cfg in configs}
    assert schedules == {(150_000, 7_500, 20)}
