"""The tables of docs/policy-testing.md.

    python benchmarks/policy_testing.py POLICIES [PART...]

POLICIES is a directory with highway_org.pth, lunar_org.zip and bipedal_org.zip, from the paper's repository. The
parts are starts, search, throughput and campaigns. With none named, all are run.
"""

import functools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import harness
import numpy as np
from highway_planner import run_episode

from zoo.policy_testing import Wrapper, fuzz
from zoo.policy_testing.domains import create_domain
from zoo.policy_testing.highway.env import DRAW_COUNT, ENV_ID, to_rows
from zoo.policy_testing.jsonl_log import JsonlLog
from zoo.policy_testing.policies import load_policy
from zoo.policy_testing.results import OracleResults

publish = functools.partial(harness.publish, page="policy-testing")
FILES = {"highway": "highway_org.pth", "lunar": "lunar_org", "bipedal": "bipedal_org", "bipedal-hc": "bipedal_org"}


def run_fuzzer(
    runs_directory: Path, domain: str, policy: Path, oracle: str, *arguments: str
) -> tuple[dict[str, Any], float, Path]:
    directory = harness.create_directory(runs_directory, domain)
    seconds = harness.time_command(
        "-m", "zoo", "fuzz", domain, str(policy), "--out", str(directory), "--oracle", oracle, *arguments
    )
    return json.loads((directory / f"{oracle}.json").read_text()), seconds, directory


def count_planner_failures(fully_observed: bool) -> tuple[int, int]:
    """Return the baseline planner's failures, and how many of them were avoidable."""
    test_domain, avoidable = create_domain("highway"), []
    for seed in range(500):
        test_domain.env.reset(seed=seed)
        start = test_domain.save()
        if not run_episode(
            to_rows([start.world])[0], start.rng_state.create_generator().integers(100, size=DRAW_COUNT), fully_observed
        ):
            avoidable.append(test_domain.find_winning_rollout(start) is not None)
    return len(avoidable), sum(avoidable)


def measure_starts(policies: Path, runs_directory: Path) -> None:
    training_run, rows = harness.train("zoo.policy_testing.highway.config", 0, runs_directory), []
    for name, policy in (
        ("The paper's DQN", policies / FILES["highway"]),
        (f"Ours, trained for {training_run.seconds:.0f} s", training_run.directory),
    ):
        exact, _, _ = run_fuzzer(runs_directory, "highway", policy, "perfseedbug", "--starts", "500")
        found, seconds, _ = run_fuzzer(runs_directory, "highway", policy, "mmseedbugbasic", "--starts", "500")
        rows.append(
            [
                name,
                exact["failures"],
                exact["bugs"],
                found["confirmed"],
                found["bugs"] - found["confirmed"],
                f"{seconds:.0f}",
            ]
        )
    for observation, fully_observed in (("what the agent does", False), ("the whole road", True)):
        rows.append([f"A planner that sees {observation}", *count_planner_failures(fully_observed), "", "", ""])
    publish(
        "starts",
        ["policy", "failures", "avoidable", "found by the default oracle", "its false positives", "its seconds"],
        rows,
    )


def measure_search(policies: Path, runs_directory: Path) -> None:
    """Test the paper's DQN on Highway as a plain gymnasium id, against the exact search from the same starts."""
    policy, rows = policies / FILES["highway"], []
    exact = fuzz(
        "highway", policy, out=harness.create_directory(runs_directory, "exact"), oracle="perfseedbug", starts=500
    )
    avoidable = {name for name, _ in exact.read_bugs()}
    for attempt_count in (50, 500):
        results = fuzz(
            ENV_ID,
            policy,
            lambda observation, reward, *_: reward < 0,
            {"env.kwargs.legacy_observation": True},
            harness.create_directory(runs_directory, "search"),
            starts=500,
            variants=attempt_count,
        )
        found = {name for name, _ in results.read_bugs()}
        counts = results.summary["failures"], len(avoidable), len(found & avoidable), len(found - avoidable)
        rows.append([attempt_count, *counts])
    publish("search", ["`--variants`", "failures", "avoidable", "found", "false positives"], rows)


def measure_throughput(policies: Path, runs_directory: Path) -> None:
    rows = []
    for domain, depth, attempts in (("highway", 0, 500), ("lunar", 10, 100), ("bipedal", 10, 16), ("bipedal", 800, 16)):
        (wrapper := Wrapper(domain)).create_model(policies / FILES[domain])
        wrapper.create_environment(0)
        prefix = wrapper.play(wrapper.get_state()[0])[1][:depth]
        (test_domain := create_domain(domain)).check_policy(policy := load_policy(policies / FILES[domain]))
        test_domain.env.reset(seed=0)
        for action in prefix:
            test_domain.env.step(action)
        state, rng = test_domain.save(), np.random.default_rng(0)
        list(
            test_domain.run_rollouts(
                policy, test_domain.sample_variants(state, True, rng, 40 if domain == "highway" else 2)
            )
        )  # compiles
        started = time.perf_counter()
        runs = list(test_domain.run_rollouts(policy, test_domain.sample_variants(state, True, rng, attempts)))
        oracle_seconds, steps = time.perf_counter() - started, sum(len(run.actions) for run in runs)

        baseline_seconds = 0.0
        for run in runs:
            started = time.perf_counter()
            wrapper.set_state(*run.start)
            if domain == "highway":
                wrapper.play(wrapper.get_state()[0])
            else:
                started, step = time.perf_counter(), wrapper.env.unwrapped.step
                for action in run.actions:
                    wrapper.env.terrain_editor.sync_terrain()
                    step(action)
            baseline_seconds += time.perf_counter() - started
        baseline = "`Wrapper.play`, one by one" if domain == "highway" else "gymnasium's steps alone"
        rows.append(
            [
                f"`{domain}`, from step {depth}",
                f"{1e6 * oracle_seconds / steps:.1f}",
                baseline,
                f"{1e6 * baseline_seconds / steps:.1f}",
            ]
        )
    publish("throughput", ["variants of", "µs for a step of the oracle", "beside", "µs"], rows)


def measure_campaigns(policies: Path, runs_directory: Path) -> None:
    """All four at once, each with one worker."""
    with ThreadPoolExecutor(len(FILES)) as pool:
        done = pool.map(
            lambda name: run_fuzzer(runs_directory, name, policies / FILES[name], "mmseedbugbasic", "--workers", "1"),
            FILES,
        )
    rows = []
    for domain, (summary, seconds, directory) in zip(FILES, done, strict=True):
        test_domain, replayed = create_domain(domain), 0
        for _, bug in OracleResults(directory, "mmseedbugbasic").read_bugs():
            replayed += all(
                list(test_domain.replay(test_domain.parse_rollout(bug[side]))) for side in ("failing", "winning")
            )
        counts = (summary[name] for name in ("trials", "pool_size", "examined", "failures", "bugs"))
        states = (item["state"][0] for item in JsonlLog(directory / "pool.jsonl").read_records() if "index" in item)
        deepest = "" if domain == "highway" else max(len(action_log[1]) for action_log in states)
        rows.append([f"`{domain}`", *(f"{item:,}" for item in (*counts, replayed)), deepest, f"{seconds:.0f}"])
        print(directory, rows[-1], flush=True)
    publish(
        "campaigns",
        ["domain", "trials", "pool", "examined", "failures", "bugs", "replayed", "deepest step", "seconds in all"],
        rows,
    )


def main() -> None:
    parts = {
        "starts": measure_starts,
        "search": measure_search,
        "throughput": measure_throughput,
        "campaigns": measure_campaigns,
    }
    parser = harness.create_parser(__doc__)
    parser.add_argument("policies", type=Path, metavar="POLICIES")
    parser.add_argument("parts", nargs="*", metavar="PART")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        parts[name](arguments.policies, arguments.runs)


if __name__ == "__main__":
    main()
