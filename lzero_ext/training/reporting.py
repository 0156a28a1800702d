"""What a run reports: its metrics and progress while it trains, and its summary at the end."""

import json
import shlex
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from lzero_ext.algorithms.base import Algorithm
from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.engine import OnlineRLContext
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.arguments import UnconfirmedValue, mark_external_values
from lzero_ext.envs.factory import USER_NAMESPACE
from lzero_ext.errors import UserError
from lzero_ext.training.config import ExperimentConfig, LogConfig
from lzero_ext.training.episodes import count_game_results, format_dispersion, get_standard_error
from lzero_ext.training.learner import Learner
from lzero_ext.training.metrics import Evaluation, RunningMeans, format_metrics, get_episode_metrics
from lzero_ext.training.progress import ProgressDisplay, format_duration, format_score
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.scripts import DEFINING_FILES
from lzero_ext.training.search_defaults import searches_simulator
from lzero_ext.training.wandb_log import create_wandb_id
from lzero_ext.utils.config import flatten
from lzero_ext.utils.serialization import State

REFRESH_INTERVAL_SECONDS = 0.25


class Reporter:
    def __init__(
        self,
        log_config: LogConfig,
        directory: RunDirectory,
        display: ProgressDisplay,
        algorithm: Algorithm,
        learner: Learner,
        logged_means: RunningMeans,
    ) -> None:
        """`logged_means` holds the metrics of the callbacks."""
        self._log_config, self._logged_means, self._episode_means = log_config, logged_means, RunningMeans()
        self._directory, self._display, self._algorithm, self._learner = directory, display, algorithm, learner
        self._start_time = self._refresh_time = time.monotonic()
        self._steps = self._recorded_at = 0
        self._speed_origin = (0, self._start_time)  # the step and the time that the speed is measured from
        self._is_training = False
        self._score: float | None = None  # of the last evaluation
        self.wandb_id = create_wandb_id() if log_config.wandb_project else None
        self.log_to_wandb: Callable[[Mapping[str, Any]], None] | None = None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start_time

    def __call__(self, ctx: OnlineRLContext) -> None:
        if ctx.train_iter and not self._is_training:  # the speed of the warm-up is not representative
            self._speed_origin, self._is_training = (self._steps, self._refresh_time), True
        self._steps = ctx.train_iter if self._directory.metrics.step_key == "updates" else ctx.env_step
        if self._steps - self._recorded_at >= self._log_config.interval and not self._learner.due_update_count:
            self._recorded_at = self._steps
            statistics = self._algorithm.episode_statistics
            metrics = self._learner.metrics | self._algorithm.extra_metrics
            returns, statistics.returns = statistics.returns, []
            collected = {"collect_return": float(np.mean(returns))} if returns else {}
            self._log_metrics(
                ctx, {**collected, **self._episode_means.pop_means("collect_"), **statistics.logged, **metrics}
            )
        if time.monotonic() - self._refresh_time >= REFRESH_INTERVAL_SECONDS:
            activity = "training" if self._steps else f"pretraining: {ctx.train_iter:,} updates"
            self.show_progress(activity if ctx.train_iter else "collecting at random")

    def record_episodes(self, ctx: OnlineRLContext) -> None:
        for episode in ctx.episodes or ():
            self._episode_means.add(
                {"length": episode.length, **get_episode_metrics(episode, self._log_config.info_keys)}
            )

    def report_evaluation(self, ctx: OnlineRLContext, evaluation: Evaluation, opponent: str | None) -> None:
        self._score, returns = evaluation.mean_return, evaluation.returns
        metrics = {"eval_return": self._score, "eval_episodes": len(returns), "eval_worst": min(returns)}
        activity = f"evaluated on {len(returns)} episodes"
        if opponent:
            wins, draws, losses = count_game_results(returns)
            metrics |= {"eval_wins": wins, "eval_draws": draws, "eval_losses": losses}
            activity = f"{wins} wins, {draws} draws, {losses} losses against {opponent}"
        self._log_metrics(ctx, metrics | {f"eval_{name}": value for name, value in evaluation.metrics.items()})
        self.show_progress(activity + format_metrics(evaluation.metrics), persist=True)

    def report_final_test(self, ctx: OnlineRLContext, evaluation: Evaluation) -> None:
        if self.log_to_wandb:
            metrics = {
                f"test_{name}": value
                for name, value in {"return": evaluation.mean_return, **evaluation.metrics}.items()
            }
            self.log_to_wandb({"env_step": ctx.env_step, "updates": ctx.train_iter, **metrics})

    def show_progress(self, activity: str, persist: bool = False) -> None:
        self._refresh_time = time.monotonic()
        steps, start_time = self._speed_origin
        speed = (self._steps - steps) / max(self._refresh_time - start_time, 1e-3)
        self._display.show_status(self._steps, speed, self._score, activity, persist)

    def state_dict(self) -> State:
        progress: State = {"steps": self._steps, "seconds": self.seconds, "score": self._score}
        metrics = np.frombuffer(bytes(self._directory.metrics.content), np.uint8)
        progress |= {"episode_means": self._episode_means.state_dict(), "wandb_id": self.wandb_id}
        return {**progress, "recorded_at": self._recorded_at, "metrics": metrics}

    def load_state_dict(self, state: State) -> None:
        self._steps, self._score, self._recorded_at = state["steps"], state["score"], state["recorded_at"]
        self._refresh_time = time.monotonic()
        self._start_time, self._speed_origin = self._refresh_time - state["seconds"], (self._steps, self._refresh_time)
        self._directory.metrics.content[:] = bytes(state["metrics"])
        self._episode_means.load_state_dict(state.get("episode_means", {}))
        self.wandb_id = state.get("wandb_id") or self.wandb_id

    def _log_metrics(self, ctx: OnlineRLContext, metrics: Mapping[str, float]) -> None:
        record = {
            "env_step": ctx.env_step,
            "wall_seconds": round(self.seconds, 2),
            "updates": ctx.train_iter,
            **metrics,
        }
        logged = self._logged_means.pop_means()
        if taken := sorted(logged.keys() & {*record, *self._learner.metrics, "collect_return", "eval_return"}):
            raise UserError(f"a callback logged {taken[0]}, which is a built-in metric: use another name")
        self._directory.metrics.log(record | logged)
        if self.log_to_wandb:
            self.log_to_wandb(record | logged)


class Results(NamedTuple):
    env_steps: int
    updates: int
    wall_seconds: float
    eval_return: float
    eval_return_std: float
    eval_episodes: int
    solved: bool
    opponent: str | None = None
    eval_metrics: dict[str, float] | None = None  # `Evaluation.metrics`, if there are any

    @classmethod
    def from_evaluation(
        cls, cfg: ExperimentConfig, ctx: OnlineRLContext, evaluation: Evaluation, seconds: float, opponent: str | None
    ) -> Self:
        """A run is solved only if the returns of a complete final test reach `env.stop_value`."""
        returns, mean, threshold = evaluation.returns, evaluation.mean_return, cfg.env.stop_value
        solved = threshold is not None and len(returns) >= cfg.env.n_test_episode and mean >= threshold
        std = float(np.std(returns))
        return cls(
            ctx.env_step,
            ctx.train_iter,
            round(seconds, 2),
            mean,
            std,
            len(returns),
            solved,
            opponent,
            evaluation.metrics or None,
        )

    @classmethod
    def read(cls, directory: RunDirectory) -> Self | None:
        """Return the results in summary.json, or None if it is missing or damaged."""
        try:
            summary = json.loads(directory.summary.read_bytes())
            return cls(**{name: summary[name] for name in cls._fields if name in summary})
        except (OSError, ValueError, TypeError):
            return None

    def write(self, directory: RunDirectory) -> None:
        error = get_standard_error(self.eval_return_std, self.eval_episodes)
        directory.write_summary({**self._asdict(), "eval_return_standard_error": error})


def format_summary(cfg: ExperimentConfig, results: Results, directory: RunDirectory) -> str:
    threshold = cfg.env.stop_value
    status = "Solved" if results.solved else "Finished" if threshold is None else "Not solved"
    threshold_text = "" if threshold is None else f", reward threshold {threshold:g}"
    against = f" against {results.opponent}" if results.opponent else ""
    metrics = format_metrics(results.eval_metrics or {})
    work = f"{results.updates:,} offline updates" if cfg.offline else f"{results.env_steps:,} steps"
    return f"""
{status} after {work} and {format_duration(results.wall_seconds)}.
The best agent averages {format_score(results.eval_return)} over {results.eval_episodes} held-out episodes{against} \
({format_dispersion(results.eval_return_std, results.eval_episodes)}{threshold_text}){metrics}.
Files in {directory.path}: {", ".join(sorted(path.name for path in directory.path.glob("[!.]*")))}"""


def format_next_steps(
    cfg: ExperimentConfig, results: Results, directory: RunDirectory, env: GymnasiumEnv, is_stopped: bool
) -> str:
    """`is_stopped` tells that a callback ended the run."""
    run = shlex.quote(str(directory.path))
    values = flatten(cfg.model_dump())
    encoder = values.get("policy.model.encoder")
    callback_names = [getattr(item, "__name__", type(item).__name__) for item in cfg.callbacks]
    names = (cfg.env.env_id, cfg.env.type, cfg.policy.type, encoder, *callback_names)
    files = [DEFINING_FILES[name] for name in names if name in DEFINING_FILES]
    file = files[0] if files else "YOUR_FILE.py" * bool(encoder or cfg.env.env_id.startswith(USER_NAMESPACE))
    with_env = f"{run} --env {shlex.quote(str(file))}" if file else run
    kwargs = flatten(mark_external_values(cfg.env.model_dump(include={"kwargs", "eval_kwargs"})), "env.")
    for key, value in kwargs.items():
        with_env += f" {shlex.quote(f'{key}={value}')}" * isinstance(value, UnconfirmedValue)
    train_command, steps = f"python -m zoo train {with_env}", {}
    is_muzero = isinstance(cfg.policy, MuZeroConfig)
    if env.is_turn_based:
        steps["Play against it"] = f"python -m zoo play {with_env}"
    steps["Evaluate"] = f"python -m zoo eval {with_env}"
    if is_muzero:
        steps["Visualize the search"] = f"python -m zoo watch {with_env} --search"
    encoder_argument = f", encoder={encoder}" if encoder else ""
    needs_state = searches_simulator(cfg.policy.type) and env.simulator is None
    act_arguments = ("game" if env.is_turn_based else "observation, state=env") if needs_state else "observation"
    steps["Load in Python"] = f"lzero_ext.load({str(directory.path)!r}{encoder_argument}).act({act_arguments})"
    if results.solved:
        dataset = f" {shlex.quote(f'dataset={cfg.dataset}')}" if cfg.dataset else ""
        steps["Try another seed"] = f"{train_command} seed={cfg.seed + 1}{dataset}"
    elif cfg.offline and cfg.is_budget_exhausted(0, results.updates):
        steps["Train longer"] = f"{train_command} --resume max_train_iter={2 * results.updates}"
    elif cfg.is_budget_exhausted(results.env_steps, results.updates):
        budget = 2 * min(cfg.max_env_step, results.env_steps)
        has_fixed_decay = is_muzero and "policy.decay_steps" not in cfg.unfitted_defaults
        overrides = f" policy.decay_steps={budget}" if has_fixed_decay else ""
        overrides += " max_train_iter=null" if cfg.max_train_iter else ""
        steps["Train longer"] = f"{train_command} --resume max_env_step={budget}{overrides}"
    elif not is_stopped:
        steps["Run more test episodes"] = f"{train_command} --resume env.n_test_episode={2 * cfg.env.n_test_episode}"
    steps["List every key"] = f"{train_command} --help"
    return "".join(f"\n{label + ':':24}{command}" for label, command in steps.items())
