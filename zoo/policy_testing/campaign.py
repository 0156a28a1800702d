"""A campaign: fuzz a pool of states and test each with an oracle, on every core, then write a report."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.live import Live

from lzero_ext.errors import Stopped, UserError
from lzero_ext.utils.serialization import format_yaml, lock_directory, wrap_load_errors, write_atomic
from lzero_ext.utils.signals import StopRequest
from lzero_ext.utils.worker_pool import WorkerPool
from zoo.policy_testing.domain import Domain
from zoo.policy_testing.domains import ENV_FILE_NAME
from zoo.policy_testing.fuzzer import Fuzzer
from zoo.policy_testing.jsonl_log import JsonlLog
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.report import write_report
from zoo.policy_testing.results import OracleResults
from zoo.policy_testing.settings import OracleSettings, PoolSettings, Settings
from zoo.policy_testing.worker import CampaignWorker

POLL_INTERVAL, LOG_INTERVAL = 0.1, 10


class Target(NamedTuple):
    """The domain under test. The fields with defaults describe a gymnasium environment."""

    create_domain: Callable[[], Domain]
    settings: Mapping[str, Any] = {}  # what identifies it, beside `Settings.domain`
    env_config: Mapping[str, Any] | None = None  # is stored for `replay`
    replay_arguments: Sequence[str] | None = ()  # of `python -m zoo replay`; None if only Python can replay
    observation_std: np.ndarray | None = None  # (O,) in random episodes


def run_campaign(settings: Settings, target: Target, policy: Policy, directory: Path) -> OracleResults:
    """Start or resume the campaign in `directory`. Ctrl-C writes the report and raises `Stopped`."""
    settings = settings.with_defaults()
    pool, results = JsonlLog(directory / "pool.jsonl"), OracleResults(directory, str(settings.oracle))
    pool_settings = {"policy_sha256": policy.digest, **settings.model_dump(include=set(PoolSettings.model_fields))}
    pool_settings |= target.settings
    oracle_settings = pool_settings | settings.model_dump(include=set(OracleSettings.model_fields))
    factory = functools.partial(CampaignWorker, settings, target.create_domain, policy)
    create_workers = functools.partial(WorkerPool, factory, settings.workers, "a campaign worker")
    with contextlib.closing(target.create_domain()) as domain, contextlib.ExitStack() as stack:
        domain.check_policy(policy)
        fuzzer = Fuzzer(domain, policy, settings, pool, target.observation_std)
        if not pool.path.exists() and any(directory.glob("[!.]*")):
            raise UserError(f"{directory} holds something other than a campaign: name another --out")
        stack.enter_context(lock_directory(directory, "--out"))
        stop = stack.enter_context(StopRequest())
        pool.check_settings(pool_settings)
        results.log.check_settings(oracle_settings)
        pool.open(pool_settings)
        results.log.open(oracle_settings)
        if target.env_config:
            write_atomic(directory / ENV_FILE_NAME, format_yaml({"env": target.env_config}).encode())
        with wrap_load_errors(pool.path):
            fuzzer.resume()
        results.resume()

        def write_results() -> None:
            fuzzer.log_progress()
            results.write_summary(len(fuzzer.pool), fuzzer.trials)
            with create_workers() as workers:
                write_report(results, policy.name, workers, domain.max_report_bug_count, target.replay_arguments)

        try:
            with create_workers() as workers, _show_progress() as show:
                _run_jobs(settings, fuzzer, results, workers, stop, show)
        except Stopped as stopped:
            write_results()
            stopped.directory = directory
            raise
        write_results()
    return results


def _run_jobs(
    settings: Settings,
    fuzzer: Fuzzer,
    results: OracleResults,
    workers: WorkerPool,
    stop: StopRequest,
    show: Callable[[str], None],
) -> None:
    """Keep the workers busy. Untested states have priority over new trials."""
    started, next_index, seconds = time.monotonic(), 0, math.inf if settings.seconds is None else settings.seconds
    while (elapsed := time.monotonic() - started) < seconds or not results.counts:
        stop.raise_if_requested()
        while workers.busy_count < workers.size:
            if next_index < len(fuzzer.pool):
                if next_index not in results.counts:
                    workers.submit(results.add, "test_state", next_index, fuzzer.pool[next_index])
                next_index += 1
            elif settings.starts and next_index < settings.starts and elapsed < seconds:
                fuzzer.add_start(seed=next_index)
            elif (
                not settings.starts
                and elapsed < seconds
                and (trials := fuzzer.create_trials(settings.trials, workers.size))
            ):
                workers.submit(fuzzer.add_results, "run_trials", trials)
            else:
                break
        if not workers.busy_count:
            return
        for receive, result in workers.get_results(POLL_INTERVAL):
            receive(result)
        results.seconds_now = elapsed
        show(f"{elapsed:.0f} s | {fuzzer.trials:,} trials | {len(fuzzer.pool):,} states | {results.progress_text}")


@contextlib.contextmanager
def _show_progress() -> Iterator[Callable[[str], None]]:
    """Show a live progress line on a terminal, and log it periodically elsewhere."""
    console, shown = Console(markup=False, highlight=False), time.monotonic()
    with Live(console=console, auto_refresh=False, transient=True) as live:

        def show(line: str) -> None:
            nonlocal shown
            if time.monotonic() - shown >= (POLL_INTERVAL if console.is_interactive else LOG_INTERVAL):
                shown = time.monotonic()
                live.update(line, refresh=True) if console.is_interactive else console.print(line)

        yield show
