"""The one trainer: a loop of middlewares on DI-engine's task pipeline, and then a final test of the best agent."""

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.base import Algorithm, Collector, RunSettings, get_algorithm
from lzero_ext.algorithms.loading import load
from lzero_ext.compat.migrations import is_score_stale
from lzero_ext.engine import OnlineRLContext, preserve_root_logger, task
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.checker import check_env_api, require_episode_end
from lzero_ext.envs.method_calls import MethodCall
from lzero_ext.envs.registry import get_env_class
from lzero_ext.envs.vector import VectorEnv
from lzero_ext.errors import DivergedError, Stopped, UserError
from lzero_ext.training.callbacks import Callback, CallbackRunner, Middleware, Run, check_callbacks
from lzero_ext.training.checkpoint import CheckpointCallback
from lzero_ext.training.collector import LocalCollector
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.datasets import OfflineCollector, load_dataset
from lzero_ext.training.episodes import EvaluationRunner
from lzero_ext.training.evaluator import Evaluator
from lzero_ext.training.learner import Learner, LearnerProcess
from lzero_ext.training.progress import ProgressDisplay, format_score
from lzero_ext.training.reporting import Reporter, Results, format_next_steps, format_summary
from lzero_ext.training.resume import (
    find_nearest_run,
    get_env_fingerprint,
    read_saved_state,
    require_no_method_calls,
    require_resumable,
)
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.scripts import require_no_script_is_being_read
from lzero_ext.training.wandb_log import open_wandb_run
from lzero_ext.utils.serialization import wrap_load_errors
from lzero_ext.utils.signals import StopRequest, Watchdog
from lzero_ext.utils.tensors import use_thread_count
from lzero_ext.utils.video import require_encoder


class Plugins(NamedTuple):
    """What the packages above this one pass to the trainer."""

    plot_curve: Callable[[ExperimentConfig, Path], None]
    record_agent: Callable[[BaseAgent, GymnasiumEnv, Path], None]
    create_remote_collector: Callable[..., Collector] | None = None  # for `ray.collectors`
    attach_ranks: Callable[[Algorithm], None] | None = None  # under torchrun


class TrainingResult(NamedTuple):
    policy: Any  # the `Algorithm`, with the best checkpoint's weights; under torchrun, None but on rank 0
    directory: Path


def run_trainer(
    cfg: ExperimentConfig, resume: bool, plugins: Plugins, callbacks: Sequence[Callback | Middleware] = ()
) -> TrainingResult:
    """Train in a new directory or, with `resume`, continue in the one that `exp_name` names."""
    require_no_script_is_being_read()
    if resume:
        require_resumable(cfg, RunDirectory(cfg.exp_name))
    callbacks = [*copy.deepcopy(cfg.callbacks), *check_callbacks(callbacks)]  # a sweep's runs must share no state
    with preserve_root_logger(), use_thread_count(cfg.policy.num_threads), contextlib.ExitStack() as stack:
        trainer = Trainer(cfg, resume, plugins, callbacks, stack)
        results = trainer.run()
    directory = trainer.directory
    next_steps = format_next_steps(cfg, results, directory, trainer.probe_env, trainer.callbacks.run.is_stopped)
    trainer.display.print(format_summary(cfg, results, directory) + "\n" + next_steps)
    return TrainingResult(trainer.algorithm, directory.path)


class Trainer:
    def __init__(
        self,
        cfg: ExperimentConfig,
        resume: bool,
        plugins: Plugins,
        callbacks: Sequence[Callback | Middleware],
        stack: contextlib.ExitStack,
    ) -> None:
        """A new run's directory is created only after every check has passed. `stack` closes everything."""
        self.cfg, self._resume, self._plugins = cfg, resume, plugins
        adapter, env_config, directory = get_env_class(cfg.env.type), cfg.env.model_dump(), RunDirectory(cfg.exp_name)
        eval_configs = adapter.create_evaluator_env_cfg(env_config)
        collect_seeds, eval_seeds, acting_seed, sampling_seed, other_seeds = np.random.SeedSequence(cfg.seed).spawn(5)
        weight_seed, self._video_seed = other_seeds.generate_state(2).tolist()
        self._env_fingerprint = get_env_fingerprint(cfg)
        self._make_recorded_env = functools.partial(adapter.create_headless, eval_configs[0])
        if has_state := resume and directory.state.exists():
            stack.enter_context(directory.acquire_lock())
        self._env_stack = env_stack = stack.enter_context(contextlib.ExitStack())

        with Watchdog(cfg.env.step_timeout):
            self.probe_env = env = env_stack.enter_context(contextlib.closing(adapter.create_headless(env_config)))
            check_env_api(env)
        self._saved_state, self._changes = read_saved_state(cfg, directory, env) if has_state else (None, [])
        if self._saved_state and not callbacks:
            require_no_method_calls(self._saved_state, directory)
        if not has_state:
            require_episode_end(env, cfg.seed)
        if env.can_render:
            require_encoder()
        can_share_evaluation = env.can_be_forked and cfg.env.manager.type == "base" and not cfg.env.is_recording
        can_share_evaluation &= not cfg.log.info_keys  # the other process reports only returns
        self.algorithm = algorithm = get_algorithm(cfg.policy.type)(cfg.policy.to_dict())
        with wrap_load_errors(directory.state):
            algorithm_state = self._saved_state and self._saved_state["algorithm"]
        run = RunSettings(
            weight_seed, acting_seed, sampling_seed, cfg.max_env_step, algorithm_state, cfg.max_train_iter
        )
        algorithm.setup(env, run._replace(has_dataset=bool(cfg.dataset), is_offline=cfg.offline))
        if cfg.dataset and not has_state:
            print(load_dataset(cfg.dataset, env, algorithm))
        if plugins.attach_ranks:
            plugins.attach_ranks(algorithm)
        collector = OfflineCollector(algorithm) if cfg.offline else algorithm.create_collector(env, collect_seeds)
        env.close()  # a simulator may allow few instances at once
        if cfg.env.eval_kwargs:
            with Watchdog(cfg.env.step_timeout), contextlib.closing(self._make_recorded_env()) as eval_env:
                env.require_same_spaces(eval_env, "env.eval_kwargs")

        if collector is None and not cfg.ray.collectors:
            envs = VectorEnv(
                adapter, adapter.create_collector_env_cfg(env_config), algorithm.action_repeat, collect_seeds
            )
            collector = LocalCollector(env_stack.enter_context(envs), algorithm)
        eval_envs = env_stack.enter_context(VectorEnv(adapter, eval_configs, algorithm.action_repeat, eval_seeds))
        self._runner = runner = EvaluationRunner(eval_envs, algorithm.eval_mode.forward, cfg.seed, env.opponent)
        self._stop = stop = StopRequest()
        self._learner_process = process = LearnerProcess(
            plot_curve=functools.partial(plugins.plot_curve, cfg), run_episodes=runner.run_episodes_from
        )
        self._learner = learner = Learner(algorithm, process, cfg.max_train_iter)
        if algorithm.uses_learner_process:
            stack.callback(process.close)
            process.fork()
        if process.is_subprocess and can_share_evaluation:
            runner.learner_process = process
        if collector is None:  # after the fork, which must not inherit a connection to Ray
            assert plugins.create_remote_collector is not None
            collector = plugins.create_remote_collector(cfg, algorithm, collect_seeds, stop, env_stack)
        self._collector = collector

        if not has_state:
            directory = stack.enter_context(directory.acquire_lock() if resume else RunDirectory.create(cfg.exp_name))
        self.directory = directory
        self.display = stack.enter_context(ProgressDisplay(getattr(cfg.policy, "device", "cpu"), *cfg.budget))
        directory.metrics.step_key = "updates" if cfg.offline else "env_step"
        handle = Run(cfg, directory.path, algorithm, self._call_envs, lambda call: self._evaluator.call_method(call))
        self.callbacks = CallbackRunner(callbacks, handle)
        self._reporter = reporter = Reporter(cfg.log, directory, self.display, algorithm, learner, handle.logged_means)
        on_evaluation = functools.partial(self.callbacks.notify, "on_evaluation")
        self._evaluator = Evaluator(
            cfg, runner, algorithm, learner, reporter, stop, collector.get_wrapper_statistics, on_evaluation
        )
        self._checkpointer = CheckpointCallback(
            cfg,
            self.directory,
            algorithm,
            collector,
            learner,
            reporter,
            self._evaluator,
            self.callbacks,
            self._env_fingerprint,
        )

    def run(self) -> Results:
        cfg, directory = self.cfg, self.directory
        if results := self._restore():
            self.algorithm.load_weights(self._evaluator.best_weights)
            if not directory.metrics.is_intact():
                directory.metrics.rewrite()
            if Results.read(directory) != results:
                results.write(directory)
            self._write_artifacts(replace=False)
            return results
        directory.write_config(cfg, self._env_fingerprint)
        directory.metrics.rewrite()
        with contextlib.ExitStack() as stack:
            if cfg.log.wandb_project and self._reporter.wandb_id:
                self._reporter.log_to_wandb = stack.enter_context(
                    open_wandb_run(cfg, directory, self._reporter.wandb_id)
                )
            self._train()
            evaluation = self._evaluator.run_final_test()
            results = Results.from_evaluation(cfg, task.ctx, evaluation, self._reporter.seconds, self._runner.opponent)
            self._reporter.report_final_test(task.ctx, evaluation)
        results.write(directory)
        self._write_artifacts(replace=True)
        self._checkpointer.save_results(results._asdict())
        return results

    def _write_artifacts(self, replace: bool) -> None:
        directory = self.directory
        self._env_stack.close()
        self._reporter.show_progress("writing the curve and the video")
        if needs_curve := replace or not directory.curve.exists():
            self._learner_process.submit("plot_curve", directory.path)
        if self.probe_env.can_render and (replace or not directory.gif.exists()):
            with Watchdog(self.cfg.env.step_timeout):
                env = self._make_recorded_env()
            with contextlib.closing(env):
                env.seed(self._video_seed)
                if self._evaluator.best_statistics:
                    env.set_wrapper_statistics(self._evaluator.best_statistics)
                self._plugins.record_agent(load(directory.path), env, directory.gif)
        if needs_curve:
            self._learner_process.get_result()

    def _restore(self) -> Results | None:
        """Load the last checkpoint, if the run resumes from one. Return its results if nothing is left to do."""
        cfg, directory, print_line = self.cfg, self.directory, self.display.print
        state, changes = self._saved_state, self._changes
        self._saved_state = None  # it holds a copy of the replay buffer's mutable fields
        if state is None:
            if self._resume:
                nearest = None if directory.config.exists() else find_nearest_run(directory.path)
                hint = f" The nearest existing run is {nearest}." if nearest else ""
                print_line(f"{directory.path} has no checkpoint to resume: starting a new run from step 0.{hint}")
            print_line(f"Training {cfg.policy.type} on {cfg.env.gym_id} with seed {cfg.seed}, into {directory.path}")
            return None
        self._checkpointer.restore(state)
        progress = self.algorithm.progress
        position = f"update {progress.updates:,}" if cfg.offline else f"step {progress.env_steps:,}"
        print_line("; ".join([f"Resuming {directory.path} at {position}", *changes]))
        is_env_changed = len({state["env_fingerprint"], self._env_fingerprint} - {None}) > 1
        if is_env_changed:
            print_line("The environment's source has changed since the last checkpoint.")
        has_new_eval_kwargs = any(change.startswith("env.eval_kwargs.") for change in changes)
        needs_rescoring = is_env_changed or has_new_eval_kwargs or is_score_stale(state, self.algorithm.spec)
        self._checkpointer.write_model_files(only_damaged=not needs_rescoring)
        if needs_rescoring and self._evaluator.best_weights:
            score = self._evaluator.rescore_best(load(directory.path).forward)
            print_line(f"Evaluated again, the best checkpoint scores {format_score(score)}.")
        if changes or needs_rescoring:
            self.callbacks.run.is_stopped = False
            return None
        if not (self._evaluator.is_finished or self.callbacks.run.is_stopped):
            return None
        if "results" not in state:  # formats 2 and 3 kept them in the summary alone
            return Results.read(directory)
        with wrap_load_errors(directory.state):
            return state["results"] and Results(**state["results"])

    def _train(self) -> None:
        """Each iteration either submits one block of updates, or collects. The context carries what it produced."""
        learner, progress = self._learner, self.algorithm.progress
        callbacks = self.callbacks
        with self._stop, task.start(ctx=OnlineRLContext()):
            # The middlewares before collection are idempotent, so a resumed run starts with a new iteration.
            for middleware in (
                self._check_stop,
                learner.sample,  # sets ctx.train_data
                learner.train,  # sets ctx.train_output
                self._update_counters,
                callbacks.notify_update,
                self._reporter,
                self._evaluator,  # sets ctx.eval_value
                self._collect,  # sets ctx.trajectories and ctx.episodes
                self._reporter.record_episodes,
                callbacks.notify_episodes,
                *callbacks.middlewares,
                self._store,
                self._checkpointer,
            ):
                task.use(middleware)
            try:
                callbacks.notify("on_start")
                if not callbacks.run.is_stopped:
                    task.run()
                self._update_counters(task.ctx)
                is_evaluated = self._evaluator.evaluated_at == (progress.env_steps, progress.updates)
                if not (self._evaluator.best_weights and (is_evaluated or self._evaluator.is_finished)):
                    self._evaluator.evaluate(task.ctx)  # a callback has ended the run
                    self._checkpointer.save()
                self._stop.raise_if_requested()
            except Stopped as stopped:
                self._checkpointer.save()
                stopped.directory = self.directory.path
                raise
            except DivergedError as error:
                raise DivergedError(f"at update {progress.updates} and step {progress.env_steps}, {error}") from None
            finally:
                callbacks.notify("on_end")

    def _check_stop(self, ctx: OnlineRLContext) -> None:
        self._stop.raise_if_requested()

    def _update_counters(self, ctx: OnlineRLContext) -> None:
        progress = self.algorithm.progress
        ctx.env_step, ctx.env_episode, ctx.train_iter = progress.env_steps, progress.episodes, progress.updates

    def _collect(self, ctx: OnlineRLContext) -> None:
        if not (task.finish or self._learner.due_update_count):
            ctx.trajectories = self._collector.collect()
            ctx.episodes = getattr(self._collector, "episodes", None)  # an algorithm's own collector may report none
            self._update_counters(ctx)

    def _call_envs(self, call: MethodCall) -> list[Any]:
        if isinstance(self._collector, LocalCollector):
            return self._collector.call_method(call)
        cfg = self.cfg
        cause = "offline=true" if cfg.offline else f"policy.type={cfg.policy.type}"
        cause = "ray.collectors" if cfg.ray.collectors else cause
        raise UserError(f"a callback called {call.name} of the training environments, which {cause} does not support")

    def _store(self, ctx: OnlineRLContext) -> None:
        self.algorithm.store(ctx.trajectories or ())
