"""Running complete episodes to evaluate an agent, and summarizing their returns."""

import contextlib
import itertools
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.algorithms.base import RunSettings, get_algorithm
from lzero_ext.engine import preserve_root_logger
from lzero_ext.envs.registry import get_env_class
from lzero_ext.envs.vector import StepResult, VectorEnv
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.learner import LearnerProcess
from lzero_ext.training.progress import ProgressPrinter, format_score
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import use_thread_count

logger = logging.getLogger(__name__)

PROGRESS_INTERVAL_SECONDS = 0.25
LONG_EPISODE_SECONDS = 10.0
LONG_EPISODE_DECISIONS = 2_000
RANDOM_OPPONENT = "a uniformly random player"


class Opponent(NamedTuple):
    """The other side of a two-player environment."""

    name: str = RANDOM_OPPONENT
    forward: Callable | None = None  # as an agent's; None moves at random
    opening_move_count: int = 0  # random moves that start each pair of games, which the agent plays from both sides


class GameRecord:
    """Follows one episode for two players. A reward belongs to the player who moved, and counts against the other."""

    def __init__(self, obs: Mapping[str, Any], agent_starts: bool, seed: Sequence[int]) -> None:
        self._obs, self._first_player, self._rng = obs, obs["to_play"], np.random.default_rng(seed)
        self.agent_starts, self.has_turn_passed, self.agent_return = agent_starts, False, 0.0

    @property
    def is_agent_turn(self) -> bool:
        return bool(self._obs["to_play"] == self._first_player) == self.agent_starts

    def sample_action(self) -> Any:
        return self._rng.choice(np.flatnonzero(self._obs["action_mask"]))

    def observe(self, result: StepResult) -> None:
        self.agent_return += result.reward if self.is_agent_turn else -result.reward
        self._obs = result.obs
        self.has_turn_passed |= result.obs["to_play"] not in (self._first_player, -1)


class EvaluationRunner:
    """An episode's seed depends only on its environment's id and its index, so either process can run it."""

    def __init__(
        self,
        envs: VectorEnv,
        forward: Callable,
        seed: int,
        opponent: str | None = None,
        game_opponent: Opponent = Opponent(),  # noqa: B008
    ) -> None:
        """`opponent` names one inside the environment. Otherwise a game has `game_opponent`, which `seed` seeds."""
        self.envs, self._forward, self._seed, self.opponent = envs, forward, seed, opponent
        self._game_opponent = game_opponent
        self.learner_process: LearnerProcess | None = None  # runs half of each batch, on a copy of `envs`
        self._statistics: State = {}
        self._has_reported_long_episode = False

    def set_statistics(self, statistics: State) -> None:
        """Freeze the observation wrappers at these statistics."""
        self._statistics = statistics
        if statistics:
            self.envs.set_wrapper_statistics(statistics)

    def run_episodes(
        self, episode_count: int, returns: list[float] | None = None, report: Callable[[str], None] | None = None
    ) -> list[float]:
        """Append the returns of `episode_count` episodes to `returns`, and call `report` with the progress."""
        returns, report = [] if returns is None else returns, report or ProgressPrinter().print_progress
        total, process = len(returns) + episode_count, self.learner_process

        def report_progress(detail: str = "") -> None:
            mean = f", mean return {format_score(float(np.mean(returns)))}" if returns else ""
            report(f"{len(returns)} of {total} episodes{mean}{detail}")

        while env_ids := range(min(self.envs.size, total - len(returns))):
            remote_ids = env_ids[: len(env_ids) // 2 if process else 0]
            if process:
                process.submit("run_episodes", self.envs.state(), self._statistics, remote_ids, len(returns))
            batch_returns = self._run_batch(env_ids[len(remote_ids) :], len(returns), report_progress)
            if process:
                self.envs.skip(remote_ids)
                batch_returns = process.get_result() + batch_returns
            returns += batch_returns
            report_progress()
        return returns

    def run_episodes_from(self, env_states: State, statistics: State, env_ids: range, first_index: int) -> list[float]:
        self.envs.restore(env_states)
        self.set_statistics(statistics)
        self._has_reported_long_episode = True  # the other process reports it
        return self._run_batch(env_ids, first_index, lambda _: None)

    def _run_batch(self, env_ids: range, first_index: int, report: Callable[[str], None]) -> list[float]:
        """Run one episode in each of `env_ids`. In a game, the agent starts if `first_index + id` is even."""
        agent_starts = {i: (first_index + i) % 2 == 0 for i in env_ids}
        returns, games = self._step_until_done(agent_starts, first_index, report)
        if any(game.has_turn_passed for game in games.values()):
            self.opponent = self._game_opponent.name
        if self.opponent == self._game_opponent.name:
            returns |= {i: game.agent_return for i, game in games.items()}
        else:  # a constant `to_play` is one player, whose episodes the opponent must not take
            repeated = {i: True for i, game in games.items() if not game.agent_starts}
            self.envs.discard_episodes(repeated)
            returns |= self._step_until_done(repeated, first_index, report)[0]
        return [returns[i] for i in env_ids]

    def _step_until_done(
        self, agent_starts: dict[int, bool], first_index: int, report: Callable[[str], None]
    ) -> tuple[dict[int, float], dict[int, GameRecord]]:
        obs: dict[int, dict[str, Any]] = self.envs.reset(agent_starts)
        game_ids = [i for i in obs if obs[i]["to_play"] != -1 and obs[i]["action_mask"] is not None]
        episode_indices = self.envs.state()["episodes"].tolist() if game_ids else []
        opening_move_count = self._game_opponent.opening_move_count
        seeds = {i: [(first_index + i) // 2] if opening_move_count else [i, episode_indices[i]] for i in game_ids}
        games = {i: GameRecord(obs[i], agent_starts[i], [self._seed, *seeds[i]]) for i in game_ids}
        returns: dict[int, float] = {}
        start_time = report_time = time.monotonic()
        for decision_count in itertools.count(1):
            if not obs:
                break
            results = self.envs.step(self._select_actions(obs, games, decision_count <= opening_move_count))
            for i in games.keys() & results.keys():
                games[i].observe(results[i])
            returns |= {i: step.episode_return for i, step in results.items() if step.episode_return is not None}
            obs = {i: result.obs for i, result in results.items() if i not in returns}
            if obs and (now := time.monotonic()) - report_time >= PROGRESS_INTERVAL_SECONDS:
                report_time, step_count = now, next(iter(obs.values()))["timestep"]
                report(f"; {len(obs)} running, at step {step_count:,}")
                if decision_count > LONG_EPISODE_DECISIONS and now - start_time >= LONG_EPISODE_SECONDS:
                    self._report_long_episode(step_count)
        return returns, games

    def _select_actions(
        self, obs: dict[int, dict[str, Any]], games: dict[int, GameRecord], is_opening: bool
    ) -> dict[int, Any]:
        """A side also gets the obs dicts in which it `is_waiting`, since it may stack every frame."""
        actions: dict[int, Any] = {}
        for is_agent, forward in ((True, self._forward), (False, self._game_opponent.forward)):
            if forward is not None:
                waiting = {i for i in obs.keys() & games.keys() if is_opening or games[i].is_agent_turn != is_agent}
                decisions = forward(obs | {i: {**obs[i], "is_waiting": True} for i in waiting})
                actions |= {i: decisions[i]["action"] for i in obs if i not in waiting}
        return {i: actions[i] if i in actions else games[i].sample_action() for i in obs}

    def _report_long_episode(self, step_count: int) -> None:
        if not self._has_reported_long_episode:
            self._has_reported_long_episode = True
            logger.warning(
                "An episode has not ended after %d steps. To limit it, set env.max_episode_steps.", step_count
            )


def get_held_out_seeds(seed: int) -> np.random.SeedSequence:
    """Return a seed sequence that is disjoint from those of training."""
    return np.random.SeedSequence([seed, 1]).spawn(1)[0]


def get_standard_error(std: float, episode_count: int) -> float | None:
    """Return the standard error of a mean from the uncorrected `std`, or None for a single episode."""
    return std / math.sqrt(episode_count - 1) if episode_count > 1 else None


def format_dispersion(std: float, episode_count: int) -> str:
    error = get_standard_error(std, episode_count)
    return (
        f"standard error {'unknown' if error is None else format_score(error)}, standard deviation {format_score(std)}"
    )


def count_game_results(returns: list[float]) -> tuple[int, int, int]:
    """Return the numbers of wins, draws and losses."""
    return sum(score > 0 for score in returns), returns.count(0), sum(score < 0 for score in returns)


def format_returns(returns: list[float], opponent: str | None) -> str:
    mean, worst, best = (format_score(float(statistic(returns))) for statistic in (np.mean, np.min, np.max))
    detail = f"{format_dispersion(float(np.std(returns)), len(returns))}, from {worst} to {best}"
    if opponent:
        detail = "{} wins, {} draws, {} losses".format(*count_game_results(returns)) + f" against {opponent}; {detail}"
    return f"mean return {mean} over {len(returns)} episodes ({detail})"


def evaluate_config(cfg: ExperimentConfig, episode_count: int) -> list[float]:
    """Return the returns of the weights at `policy.model_path` on held-out episodes."""
    adapter, env_cfg = get_env_class(cfg.env.type), cfg.env.model_dump()
    policy = get_algorithm(cfg.policy.type)(cfg.policy.to_dict())
    with contextlib.closing(adapter.create_headless(env_cfg)) as env:
        policy.setup(env, RunSettings(cfg.seed))
    configs = adapter.create_evaluator_env_cfg(env_cfg)[:episode_count]
    with (
        preserve_root_logger(),
        use_thread_count(cfg.policy.num_threads),
        VectorEnv(adapter, configs, policy.action_repeat, get_held_out_seeds(cfg.seed)) as envs,
    ):
        return EvaluationRunner(envs, policy.eval_mode.forward, cfg.seed).run_episodes(episode_count)
