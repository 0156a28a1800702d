"""Campaigns on a user's environment, checked in plain gymnasium."""

import functools
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

from lzero_ext import load
from lzero_ext.errors import UserError
from zoo.policy_testing import fuzz, replay

# The policy always walks. A jump clears the pit at 12, but nothing clears the one at 20, which every third seed has.
TRACK = """
import enum
import gymnasium
import numpy as np

class Cause(enum.Enum):
    PIT = 1

class Track(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 30, (3,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, noise_from=99):
        self.noise_from = noise_from

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.has_pit, self.has_chasm = 0, self.np_random.random() < 0.5, seed % 3 == 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.position, self.has_pit, self.has_chasm], np.float32)

    def step(self, action):
        self.position += 1
        falls = (self.has_pit and self.position == 12 and action == 0) or (self.has_chasm and self.position == 20)
        falls |= self.position >= self.noise_from and np.random.random() < 0.3
        return self.observe(), 0.0, self.position == 25, False, {"cause": Cause.PIT} if falls else {}

def is_failure(observation, reward, terminated, truncated, info):
    return info.get("cause") is Cause.PIT
"""


@pytest.fixture
def track(zoo, ppo):
    Path("track.py").write_text(TRACK)
    tensors = {"action_net.weight": torch.zeros(2, 12), "action_net.bias": torch.tensor([1.0, 0])}
    ppo("walk.zip", 3, 2, False, **tensors)
    return runpy.run_path("track.py")


def read_records(path):
    records = map(json.loads, Path(path).read_text().splitlines())
    return {record["index"]: {**record, "seconds": 0} for record in records if "index" in record}


def read_report(path):
    return json.loads(re.search('id="data">(.*?)</script>', Path(path).read_text())[1])


def run_plain_episode(env, is_failure, rollout):
    """Return whether each step of `rollout` fails, and whether the last ends the episode."""
    (seed, prefix, _), _ = rollout["start"]
    env.reset(seed=seed)
    steps = [env.step(action) for action in [*prefix, *rollout["actions"]]]
    return [bool(is_failure(*step)) for step in steps], any(steps[-1][2:4])


def test_every_avoidable_failure_is_found_and_no_unavoidable_one(zoo, track):
    status, output = zoo("fuzz", "track.py", "walk.zip", "--trials", 60, "--variants", 100, "--threshold", 0)
    assert status == 0, output
    pool, results = (read_records(f"runs/fuzz-Track/{name}.jsonl") for name in ("pool", "searchseedbug"))
    cases = set()
    for index, entry in pool.items():
        position, has_pit, has_chasm = entry["observation"]
        case = bool(has_pit and position < 12), bool(has_chasm and position < 20)
        assert (results[index]["ending"] == "failed", len(results[index]["bugs"])) == (any(case), case == (True, False))
        cases.add(case)
        for bug in results[index]["bugs"]:
            failing, winning = (run_plain_episode(track["Track"](), track["is_failure"], bug[side]) for side in bug)
            assert (failing[0], winning) == ([False] * 11 + [True], ([False] * 25, True))
    assert len(cases) == 4

    bug = read_report("runs/fuzz-Track/searchseedbug.html")["shown"][0]
    assert {"action", "reward", "observation[2]"} <= bug["scenes"][0]["series"].keys()
    status, output = zoo(*shlex.split(bug["command"])[3:])
    assert (status, "first rollout failed" in output, "cannot render" in output) == (0, True, True)


def test_replay_runs_only_the_file_that_the_command_names(zoo, track):
    assert zoo("fuzz", "track.py", "walk.zip", "--starts", 6, "--out", "out")[0] == 0
    name = read_report("out/searchseedbug.html")["shown"][0]["name"]
    del gymnasium.registry["user/Track"]
    status, output = zoo("replay", "out", name)
    assert (status, "--env FILE" in output) == (2, True)
    Path("track.py").write_text(TRACK.replace("== 12", "== 13"))
    assert "does not end as recorded" in zoo("replay", "out", name, "--env", "track.py")[1]
    assert "cannot resume" in zoo("fuzz", "track.py", "walk.zip", "--starts", 6, "--out", "out")[1]


def test_a_campaign_from_python_resumes_to_the_same_records(track):
    run = functools.partial(fuzz, track["Track"], "walk.zip", track["is_failure"], variants=30)
    results = run(out="whole", trials=40, workers=1)
    run(out="parts", trials=15, workers=2)
    log = Path("parts/searchseedbug.jsonl")
    log.write_text(log.read_text()[:-20])  # as if it had been killed while it wrote
    run(out="parts", trials=40, workers=2)
    for name in ("pool.jsonl", "searchseedbug.jsonl"):
        assert read_records(f"parts/{name}") == read_records(f"whole/{name}")
    name, _ = next(results.read_bugs())
    rollouts, video = replay("whole", name, track["Track"], track["is_failure"])
    assert ([rollout.ending for rollout in rollouts], video) == (["failed", "won"], None)
    with pytest.raises(UserError, match="failure was"):
        fuzz(track["Track"], "walk.zip", lambda *step: step[2], out="whole", trials=40)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("track.py walk.zip env.kwargs.noise_from=15", "does not repeat from its seed"),
        ("track.py walk.zip --oracle mmbug", "try searchseedbug"),
        ("track.py walk.zip policy.type=ppo", "only the keys under env"),
        ("track.py", "name the policy"),
        ("CartPole-v1 walk.zip", "name a failure predicate"),
        ("CartPole-v1 walk.zip --failure terminated", "this domain has observations (4,)"),
        ("CartPole-v1 walk.zip --failure short.py", "is called as is_failure("),
        ("lunar walk.zip --failure terminated", "has its own environment"),
    ],
)
def test_what_cannot_be_tested_is_refused_before_anything_is_written(arguments, message, zoo, track):
    Path("short.py").write_text("def is_failure(observation): ...")
    status, output = zoo("fuzz", *arguments.split(), "--trials", 1)
    assert (status, message in output, Path("runs").exists()) == (2, True, False), output


def test_continuous_actions_are_the_policy_files_own_and_a_bug_has_images(zoo, ppo):
    first, second, last = ppo("swing.zip", 3, 1, True, **{"action_net.bias": torch.tensor([1.5])})
    Path("fast.py").write_text("def is_failure(observation, *_):\n    return abs(observation[2]) > 4")
    arguments = "--failure fast.py --starts 1 --variants 100 --out out env.max_episode_steps=25 env.kwargs.g=0.0"
    assert zoo("fuzz", "Pendulum-v1", "swing.zip", *arguments.split())[0] == 0
    bug = read_report("out/searchseedbug.html")["shown"][0]
    env = gymnasium.make("Pendulum-v1", g=0.0)
    observation, _ = env.reset(seed=int(bug["name"]))
    for action in read_records("out/searchseedbug.jsonl")[int(bug["name"])]["bugs"][0]["failing"]["actions"]:
        torque = (second(first(torch.tensor(observation)).tanh()).tanh() @ last.weight.T + 1.5).detach().numpy()
        assert 2 * action[0] == pytest.approx(torque.clip(-2, 2)[0], abs=1e-4)
        observation = env.step(torque)[0]
    assert abs(observation[2]) > 4 and all(scene["images"] for scene in bug["scenes"])
    assert zoo(*shlex.split(bug["command"])[3:], "--out", "bug.gif")[0] == 0 and Path("bug.gif").is_file()


def test_a_run_acts_as_its_agent_does_with_stacked_frames_repeats_and_wrappers(zoo, tiny):
    keys = "policy.action_repeat=2 policy.model.frame_stack_num=3 env.wrappers=NormalizeObservation,NormalizeReward"
    assert zoo("train", "Acrobot-v1", *tiny, "exp_name=run", "policy.use_second_core=false", *keys.split())[0] == 0
    Path("late.py").write_text("def is_failure(observation, reward, terminated, truncated, info):\n return truncated")
    assert zoo("fuzz", "run", "--failure", "late.py", "--oracle", "failseedbug", "--starts", 2, "--out", "out")[0] == 0
    agent, env = load("run"), gymnasium.wrappers.NormalizeObservation(gymnasium.make("Acrobot-v1"))
    agent.apply_wrapper_statistics(env)
    for seed, record in read_records("out/failseedbug.jsonl").items():
        actions, (observation, _) = record["bugs"][0]["failing"]["actions"], env.reset(seed=seed)
        agent.reset()
        for action in actions:
            assert agent.act(observation) == action
            observation = env.step(action)[0]
        assert len(actions) == 30
    shutil.rmtree("run")
    assert zoo("replay", "out", 0, "--failure", "late.py")[0] == 0


def test_masked_actions_are_never_taken_and_the_predicate_sees_the_raw_observation(zoo, ppo):
    ppo("taxi.zip", 500, 6, False, **{"action_net.bias": torch.tensor([0.0, 9, 0, 0, 0, 0])})  # it drives north
    env_id = next(name for name in gymnasium.registry if name.startswith("Taxi"))

    def is_failure(observation, *_):
        return observation // 100 == 0  # the taxi is in the top row

    results = fuzz(env_id, "taxi.zip", is_failure, {"env.max_episode_steps": 8}, trials=20, variants=20, workers=1)
    env = gymnasium.make(env_id)
    for _, bug in results.read_bugs():
        (seed, prefix, _), _ = bug["winning"]["start"]
        info = env.reset(seed=seed)[1]
        for action in [*prefix, *bug["winning"]["actions"]]:
            assert info["action_mask"][action]
            observation, *_, info = env.step(action)
            assert np.floor(observation / 100) > 0
    assert results.summary["bugs"]
