"""The middleware that evaluates the agent, keeps the best weights, and ends the run once the task is solved."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lzero_ext.algorithms.base import Algorithm
from lzero_ext.engine import OnlineRLContext, task
from lzero_ext.envs.method_calls import MethodCall
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.episodes import EvaluationRunner
from lzero_ext.training.learner import Learner
from lzero_ext.training.metrics import Evaluation
from lzero_ext.training.reporting import Reporter
from lzero_ext.utils.serialization import State
from lzero_ext.utils.signals import StopRequest
from lzero_ext.utils.tensors import Weights

STANDARD_ERRORS = 2.0
MAX_TEST_MULTIPLE = 2  # an evaluation runs at most this many times `env.n_test_episode` episodes


class StopDecision(enum.Enum):
    SOLVED = enum.auto()
    NOT_SOLVED = enum.auto()
    NEEDS_MORE = enum.auto()


def check_threshold(
    returns: Sequence[float], threshold: float, test_episode_count: int, worst_return: float
) -> StopDecision:
    """Decide from `returns` whether the mean of `test_episode_count` held-out episodes would reach `threshold`.

    A failure that is too rare to occur in the sample does not affect its variance. The sample is therefore extended
    with one episode at the lower of `worst_return` and its own minimum.
    """
    mean, variance, worst_return = np.mean(returns), np.var(returns), min(worst_return, *returns)
    # Equal returns indicate the task's maximum, and `threshold` may be that maximum.
    gap = mean - worst_return if max(returns) > min(returns) else 0.0

    def is_confident(sample_size: int) -> bool:
        """Whether the lower confidence bound of a test's mean reaches `threshold`, at that `sample_size`."""
        weight = 1 / (sample_size + 1)
        std = math.sqrt((1 - weight) * (variance + weight * gap**2))
        margin = STANDARD_ERRORS * std * math.sqrt(1 / sample_size + 1 / test_episode_count)
        return bool(mean - weight * gap - margin >= threshold)

    if len(returns) >= test_episode_count and is_confident(len(returns)):
        return StopDecision.SOLVED
    max_count = MAX_TEST_MULTIPLE * test_episode_count
    return StopDecision.NEEDS_MORE if len(returns) < max_count and is_confident(max_count) else StopDecision.NOT_SOLVED


class Evaluator:
    """Evaluates the agent every `eval_freq` updates, each time on new episodes.

    Its state changes only when an evaluation is complete, so an interrupted one is repeated on resume.
    """

    def __init__(
        self,
        cfg: ExperimentConfig,
        runner: EvaluationRunner,
        algorithm: Algorithm,
        learner: Learner,
        reporter: Reporter,
        stop: StopRequest,
        get_statistics: Callable[[], State],
        on_evaluation: Callable[[Evaluation], None],
    ) -> None:
        self._cfg, self._runner, self._envs = cfg, runner, runner.envs
        self._algorithm, self._learner, self._reporter, self._stop = algorithm, learner, reporter, stop
        self.get_statistics = get_statistics  # of the collectors' observation wrappers
        self._on_evaluation = on_evaluation
        self._stop_criteria = [cfg.max_env_step, cfg.max_train_iter, cfg.env.stop_value, cfg.env.n_test_episode]
        self._env_states = self._envs.state()
        self._best_return, self._worst_return, self._is_solved = -np.inf, np.inf, False
        self.evaluated_at = (0, 0)  # steps and updates
        self.best_weights: Weights = {}
        self.best_statistics: State = {}

    @property
    def is_finished(self) -> bool:
        counters = self._algorithm.progress.env_steps, self._algorithm.progress.updates
        return self._is_solved or (self._cfg.is_budget_exhausted(*counters) and counters == self.evaluated_at)

    def __call__(self, ctx: OnlineRLContext) -> None:
        if self._learner.due_update_count:
            return
        if interval := self._cfg.eval_step_interval:
            is_due = ctx.env_step // interval > self.evaluated_at[0] // interval
        else:
            is_due = ctx.train_iter - self.evaluated_at[1] >= self._cfg.policy.eval_freq
        if (is_due or self._cfg.is_budget_exhausted(ctx.env_step, ctx.train_iter)) and not self.is_finished:
            self.evaluate(ctx)
        task.finish |= self.is_finished

    def evaluate(self, ctx: OnlineRLContext) -> None:
        """Evaluate the current weights, and set `ctx.eval_value` and `ctx.eval_output`."""
        self._learner.wait_for_updates()
        self._runner.set_statistics(statistics := self.get_statistics())
        with self._stop.allow_interrupt():
            returns, is_solved = self._run_evaluation()
        self.evaluated_at, self._env_states, self._is_solved = (
            (ctx.env_step, ctx.train_iter),
            self._envs.state(),
            is_solved,
        )
        self._worst_return = min(self._worst_return, *returns)
        ctx.eval_value = ctx.last_eval_value = float(np.mean(returns))
        ctx.eval_output, ctx.last_eval_iter = {"episode_return": returns}, ctx.train_iter
        if is_solved or ctx.eval_value >= self._best_return:
            self._best_return = ctx.eval_value
            self.best_weights, self.best_statistics = self._algorithm.get_weights(), statistics
        self._on_evaluation(evaluation := self._summarize_episodes(returns))
        self._reporter.report_evaluation(ctx, evaluation, self._runner.opponent)

    def call_method(self, call: MethodCall) -> list[Any]:
        """Call a method of every evaluation environment, between two evaluations."""
        results = self._envs.call_method(call)
        self._env_states = self._envs.state()
        return results

    def run_final_test(self) -> Evaluation:
        """Evaluate the best weights on held-out episodes."""
        self._algorithm.load_weights(self.best_weights)
        self._runner.set_statistics(self.best_statistics)
        return self._summarize_episodes(self._run_episodes("testing", self._cfg.env.n_test_episode, []))

    def rescore_best(self, forward: Callable) -> float:
        """Evaluate the best agent, `forward`, in a changed environment, and make an evaluation of the latest due."""
        runner = EvaluationRunner(self._envs, forward, self._cfg.seed)
        runner.set_statistics(self.best_statistics)
        returns = runner.run_episodes(self._cfg.env.n_evaluator_episode, report=self._reporter.show_progress)
        self._envs.pop_episodes()
        self._best_return, self._worst_return, self._is_solved = float(np.mean(returns)), min(returns), False
        self.evaluated_at, self._env_states = (0, 0), self._envs.state()
        return self._best_return

    def state_dict(self) -> State:
        return {
            "envs": self._env_states,
            "evaluated_at": list(self.evaluated_at),
            "best": self.best_weights,
            "best_return": self._best_return,
            "worst_return": self._worst_return,
            "passed_with": self._stop_criteria if self._is_solved else None,
            **({"best_statistics": self.best_statistics} if self.best_statistics else {}),
        }

    def load_state_dict(self, state: State) -> None:
        self._env_states, self.best_weights, (steps, updates) = state["envs"], state["best"], state["evaluated_at"]
        self._envs.restore(self._env_states)
        self.evaluated_at, self.best_statistics = (steps, updates), state.get("best_statistics", {})
        self._best_return, self._worst_return = float(state["best_return"]), float(state["worst_return"])
        self._is_solved = state["passed_with"] == self._stop_criteria  # other criteria resume training

    def _run_evaluation(self) -> tuple[list[float], bool]:
        """Run episodes until `check_threshold` decides. Return their returns, and whether the task is solved."""
        env, worst_return = self._cfg.env, min(self._worst_return, self._algorithm.episode_statistics.worst_return)
        returns = self._run_episodes("evaluating", env.n_evaluator_episode, [])
        if env.stop_value is None:
            return returns, False
        while (
            decision := check_threshold(returns, env.stop_value, env.n_test_episode, worst_return)
        ) is StopDecision.NEEDS_MORE:
            self._run_episodes("confirming", self._envs.size - len(returns) % self._envs.size, returns)
        return returns, decision is StopDecision.SOLVED

    def _summarize_episodes(self, returns: list[float]) -> Evaluation:
        return Evaluation.from_episodes(returns, self._envs.pop_episodes(), self._cfg.log.info_keys)

    def _run_episodes(self, activity: str, episode_count: int, returns: list[float]) -> list[float]:
        """Append the returns of `episode_count` episodes to `returns`."""
        self._reporter.show_progress(activity)
        return self._runner.run_episodes(
            episode_count, returns, lambda text: self._reporter.show_progress(f"{activity}: {text}")
        )
