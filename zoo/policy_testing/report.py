"""A campaign as one HTML page, which needs no other file and no network."""

import heapq
import json
import shlex
from collections.abc import Sequence
from importlib import resources

from lzero_ext.utils.serialization import write_atomic
from lzero_ext.utils.worker_pool import WorkerPool
from zoo.policy_testing.results import OracleResults

MAX_STEPS = 500_000  # over all rollouts in a report, each of which is replayed to render it


def write_report(
    results: OracleResults, policy: str, workers: WorkerPool, max_bug_count: int, replay_arguments: Sequence[str] | None
) -> None:
    """Each state's first bug comes before any state's second."""

    def order(named: tuple[str, object]) -> tuple[int, int]:
        state, _, number = named[0].partition(".")
        return int(number or 0), int(state)

    bugs, step_count = {}, 0
    for name, bug in heapq.nsmallest(max_bug_count, results.read_bugs(), key=order):
        step_count += sum(len(bug[side]["actions"]) for side in ("failing", "winning") if bug[side])
        if step_count > MAX_STEPS:
            break
        bugs[name] = bug
    shown = [
        {
            "name": name,
            "confirmed": bug.get("confirmed"),
            "command": _format_replay_command(results, name, replay_arguments),
            "scenes": scenes,
        }
        for (name, bug), scenes in zip(bugs.items(), workers.map("create_scenes", bugs.values()), strict=True)
    ]
    data = {**results.summary, "policy": policy, "shown": shown}
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so that no name can end the script
    template = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    write_atomic(results.report_path, template.replace("CAMPAIGN", embedded).encode())


def _format_replay_command(results: OracleResults, name: str, arguments: Sequence[str] | None) -> str:
    directory, oracle = str(results.directory), results.oracle
    if arguments is None:
        return f"zoo.policy_testing.replay({directory!r}, {name!r}, env, is_failure, oracle={oracle!r})"
    return shlex.join(["python", "-m", "zoo", "replay", directory, name, "--oracle", oracle, *arguments])
