"""Oracles, the fuzzer, and the two commands."""

import itertools
import json
import re
import shutil
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from lzero_ext import load
from zoo.policy_testing import Wrapper
from zoo.policy_testing.domains import DOMAINS, create_domain
from zoo.policy_testing.fuzzer import Fuzzer
from zoo.policy_testing.highway.env import Road
from zoo.policy_testing.oracles import ORACLES, OracleContext
from zoo.policy_testing.policies import load_policy
from zoo.policy_testing.states import EnvState, RngState


def read_records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()[1:]]


def create_context(road, policies, variants=500):
    state = EnvState(road, RngState.of(np.random.default_rng(0)))
    return OracleContext(
        create_domain("highway"), load_policy(policies["highway"]), state, np.random.default_rng(0), variants, 6
    )


@pytest.mark.parametrize("oracle", ORACLES)
def test_oracles_agree_with_plain_loops(oracle, policies):
    """Each oracle's definition, one episode at a time and with no early stop, on the same variants."""
    (wrapper := Wrapper("highway")).create_model(policies["highway"])
    seeds, results = [np.random.default_rng(seed) for seed in range(6)], []

    def play(world, rng=seeds[0]):
        wrapper.set_state(world, rng)
        return wrapper.play(wrapper.get_state()[0])

    def can_win(world, rng=seeds[0]):
        wrapper.set_state(world, rng)
        saved = wrapper.get_state()[1:]
        for action in range(5):
            wrapper.set_state(*saved)
            reward, _, done = wrapper.env_step(action)
            if reward > 0 or (not done and can_win(*wrapper.get_state()[1:])):
                return True
        return False

    for speeder, slow_cars in itertools.product((70, 87), [(89,), (90,), (91,), (90, 91), (99,)]):
        road = Road((speeder,), slow_cars, 1, 88, 3)
        variants = [
            item.world for item in create_context(road, policies, 200).sample_variants(harder=oracle != "mmseedbugext")
        ]
        won, actions, _ = play(road)

        def has_harder_win(other_start=False, won=won, actions=actions, variants=variants):
            return not won and any(
                run[0] and not (other_start and run[1][0] == actions[0]) for run in map(play, variants)
            )

        def has_more_wins(road=road, variants=variants):
            wins = (sum(play(item, rng)[0] for rng in seeds) for item in (road, *variants))
            return (original_wins := next(wins)) < 600 and any(variant_wins > original_wins for variant_wins in wins)

        match oracle:
            case "failseedbug":
                expected = not won
            case "mmseedbugbasic" | "ruleseedbug":
                expected = has_harder_win(other_start=oracle == "ruleseedbug")
            case "mmseedbugext":
                expected = won and sum(not play(item)[0] for item in variants)
            case "mmbug":
                expected = has_more_wins()
            case "mmseedbug2bug":  # it draws new variants to confirm with
                expected = None if has_harder_win() else 0
            case "perfseedbug" | "searchseedbug":
                expected = not won and can_win(road)
            case "perfbug":
                expected = sum(play(road, rng)[0] > 0 for rng in seeds) < sum(can_win(road, rng) for rng in seeds)
        bugs = ORACLES[oracle](create_context(road, policies, 200))
        assert expected is None or len(bugs) == expected
        assert all(bug.failing.failed and not (bug.winning and bug.winning.failed) for bug in bugs)
        results.append(len(bugs))
    assert any(results) and not all(results)


@pytest.mark.parametrize("name", DOMAINS)
def test_every_oracle_runs_on_a_shared_pool_and_every_bug_replays(name, zoo, policies):
    command = [
        "fuzz",
        name,
        policies[name],
        "--trials",
        4,
        "--variants",
        3,
        "--runs",
        2,
        "--threshold",
        0,
        "--workers",
        2,
    ]
    domain = create_domain(name)
    for oracle in ORACLES:
        status, output = zoo(*command, "--coverage", "abs", "--oracle", oracle, "--out", "out")
        if oracle.startswith("perf") and name != "highway":
            assert (status, "only highway" in output, Path(f"out/{oracle}.jsonl").exists()) == (2, True, False)
            continue
        summary, bugs = (
            json.loads(Path(f"out/{oracle}.json").read_text()),
            [item["bugs"] for item in read_records(f"out/{oracle}.jsonl")],
        )
        assert (status, summary["trials"], summary["examined"]) == (0, 4, summary["pool_size"])
        assert sum(summary["counts"]) == summary["bugs"] == sum(map(len, bugs))
        for bug in itertools.chain(*bugs):
            for run in map(domain.parse_rollout, filter(None, (bug["failing"], bug["winning"]))):
                assert len(list(domain.replay(run))) == len(run.actions) + 1
    index = next(item["index"] for item in read_records("out/failseedbug.jsonl") if item["bugs"])
    status, output = zoo("replay", "out", index, "--oracle", "failseedbug")
    assert (status, "failed after" in output, Path(f"out/failseedbug-{index}.gif").is_file()) == (0, True, True)


def read_records_without_times(directory):
    lines = [*read_records(f"{directory}/pool.jsonl"), *read_records(f"{directory}/mmseedbugbasic.jsonl")]
    return sorted(json.dumps({**line, "seconds": 0}) for line in lines if "index" in line)


def test_equal_seeds_give_equal_campaigns_through_an_interruption(zoo, policies, monkeypatch):
    command = ["fuzz", "highway", policies["highway"], "--trials", 300, "--variants", 50]
    assert (
        zoo(*command, "--out", "uninterrupted", "--workers", 1)[0]
        == zoo(*command, "--out", "other", "--seed", 1)[0]
        == 0
    )
    with monkeypatch.context() as patch:
        add_results = Fuzzer.add_results
        patch.setattr(
            Fuzzer,
            "add_results",
            lambda self, results: add_results(self, results) or (150 in results and signal.raise_signal(2)),
        )
        assert zoo(*command, "--out", "interrupted")[0] == 130
    assert 135 < json.loads(Path("interrupted/mmseedbugbasic.json").read_text())["trials"] < 165
    for name in ("pool", "mmseedbugbasic"):  # as if it had been killed while it wrote
        Path(f"interrupted/{name}.jsonl").write_text(Path(f"interrupted/{name}.jsonl").read_text()[:-50])
    assert zoo(*command, "--out", "interrupted", "--workers", 3)[0] == 0
    assert (
        read_records_without_times("interrupted")
        == read_records_without_times("uninterrupted")
        != read_records_without_times("other")
    )
    observations = np.array(
        [line["observation"] for line in read_records("uninterrupted/pool.jsonl") if "index" in line]
    )
    assert len(observations) > 20 and all(
        np.linalg.norm(a - b) > 3.6 for a, b in itertools.combinations(observations, 2)
    )


@pytest.mark.parametrize("budget", ["--trials", "--seconds"])
def test_no_budget_gives_one_state(budget, zoo, policies):
    assert zoo("fuzz", "highway", policies["highway"], budget, 0)[1].startswith("0 trials | 1 states | 1 examined")


def test_a_pool_is_never_reused_under_other_settings(zoo, policies, ppo):
    command = ["--trials", 0, "--oracle", "failseedbug"]
    assert zoo("fuzz", "lunar", policies["lunar"], *command)[0] == 0
    ppo("other.zip", 8, 4, False, seed=1)
    before = Path("runs/fuzz-lunar/pool.jsonl").read_bytes()
    for arguments, message in (
        (["other.zip"], "policy_sha256 was"),
        ([policies["lunar"], "--mutation-budget", 3], "mutation_budget was 25 and is now 3"),
        ([policies["lunar"], "--coverage", "abs"], "coverage was raw"),
        ([policies["lunar"], "--variants", 7], "variants was 500"),
        ([policies["lunar"], "--variants", 0], "--variants should be greater"),
        ([policies["lunar"], "--out", "."], "other than a campaign"),
    ):
        status, output = zoo("fuzz", "lunar", *arguments, *command)
        assert (status, message in output) == (2, True)
    assert Path("runs/fuzz-lunar/pool.jsonl").read_bytes() == before


def test_report_is_self_contained_and_escapes_names(zoo, policies):
    name = shutil.copy(policies["highway"], "<script>CAMPAIGN.pth")
    assert zoo("fuzz", "highway", name, "--starts", 30, "--oracle", "perfseedbug", "--out", "out")[0] == 0
    page = Path("out/perfseedbug.html").read_text()
    data = json.loads(re.search('id="data">(.*?)</script>', page)[1])
    assert (data["policy"], page.count("<script"), re.findall("src=|href=|http", page)) == (name, 2, [])
    assert "the agent's car" in data["shown"][0]["scenes"][0]["legend"].values()
    assert len(data["shown"]) == data["bugs"] == data["confirmed"] > 0
    assert {tuple(scene["ending"] for scene in bug["scenes"]) for bug in data["shown"]} == {("failed", "won")}
    assert zoo(*data["shown"][0]["command"].split()[3:])[0] == 0


def test_a_stored_campaign_replays_and_a_tampered_one_does_not(zoo, root):
    log = shutil.copytree(root / "tests/stored/campaign1", Path("out")) / "mmseedbugbasic.jsonl"
    index = next(item["index"] for item in read_records(log) if item["bugs"])
    assert zoo("replay", "out", index)[0] == 0
    assert "no bug 999" in zoo("replay", "out", 999)[1]
    log.write_text(log.read_text().replace('"ending":"won"', '"ending":"failed"'))
    status, output = zoo("replay", "out", index)
    assert (status, "does not end as recorded" in output) == (2, True)


@pytest.mark.parametrize(("name", "env_id"), [("highway", "TwoLaneHighway-v0"), ("bipedal", "BipedalWalker-v3")])
def test_trained_agent_can_be_fuzzed(name, env_id, zoo, tiny):
    assert zoo("train", env_id, *tiny, "exp_name=run", "policy.action_repeat=2")[0] == 0
    assert zoo("fuzz", name, "run", "--trials", 3, "--variants", 2, "--coverage", "abs")[0] == 0
    (wrapper := Wrapper(name)).create_model("run")
    wrapper.create_environment(0)
    actions = wrapper.play(wrapper.get_state()[0])[1]
    agent, reference = load("run"), gymnasium.make(env_id)
    observation, _ = reference.reset(seed=0)
    for action in actions[:20]:
        assert np.array_equal(agent.act(observation), action)
        observation = reference.step(action)[0]
