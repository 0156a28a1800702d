"""A saved run's agent in its environment, for evaluation and recording."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lzero_ext.algorithms.loading import load
from lzero_ext.algorithms.muzero.agent import MuZeroAgent
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.config import normalize_env_id
from lzero_ext.envs.factory import may_be_vectorized
from lzero_ext.envs.recording import GIF_FPS
from lzero_ext.envs.registry import get_env_class
from lzero_ext.envs.vector import VectorEnv
from lzero_ext.errors import UserError
from lzero_ext.tools.render import render_episode
from lzero_ext.training.config import LogConfig
from lzero_ext.training.episodes import EvaluationRunner, get_held_out_seeds
from lzero_ext.training.metrics import Evaluation
from lzero_ext.training.progress import ProgressPrinter
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.sources import read_layers
from lzero_ext.training.stored_config import read_run_config
from lzero_ext.utils.config import flatten, merge, nest
from lzero_ext.utils.serialization import find_unused_path
from lzero_ext.utils.tensors import use_thread_count
from lzero_ext.utils.video import require_encoder, require_video_suffix, write_video

MAX_ENV_COUNT = 100
OUTPUT_KEYS = ("env.replay_path", "env.replay_path_gif", "env.save_replay_gif", "env.render_mode")


def _check_overrides(overrides: Mapping[str, Any]) -> None:
    for key in flatten(overrides):
        if key in OUTPUT_KEYS:
            raise UserError(f"{key} is only for training: record a saved run with `python -m zoo watch`")
        if not (key.startswith("env.") or key == "log.info_keys"):
            hint = "Set the seed and the size of the search with --seed and --simulations"
            raise UserError(f"a saved run takes only the keys under env, and log.info_keys: got {key}. {hint}")


def _merge_env_keys(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `eval_kwargs` into `kwargs` layer by layer, so that either overrides both of an earlier layer."""
    kwargs = [{"kwargs": layer[name]} for layer in layers for name in ("kwargs", "eval_kwargs") if name in layer]
    keys = merge(*map(normalize_env_id, layers))
    return {key: value for key, value in keys.items() if key not in ("kwargs", "eval_kwargs")} | merge(*kwargs)


class SavedRun:
    """The directory is untrusted: nothing that it names is imported, and no path that it names is used."""

    def __init__(
        self,
        run: str | os.PathLike[str],
        script: Path | None = None,
        simulations: int | None = None,
        checkpoint: str = "best",
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        """`script` is the value of --env. `overrides` holds keys under `env`, and `log.info_keys`."""
        self.directory = RunDirectory.open_existing(Path(run))
        _check_overrides(overrides := overrides or {})
        layers = read_layers(read_run_config(self.directory.config), overrides, script)
        self.agent = load(self.directory.path, simulations, checkpoint)
        if not isinstance(layers[0].get("env"), dict):
            raise UserError(f"{self.directory.config} names no environment")
        keys = _merge_env_keys(*(layer.get("env", {}) for layer in layers))
        log_keys = {key: value for key, value in flatten(merge(*layers)).items() if key == "log.info_keys"}
        self._info_keys = LogConfig.parse(nest(log_keys).get("log", {}), "log.").info_keys
        self._adapter = adapter = get_env_class(keys.get("type", "gymnasium"))
        is_batched = adapter is GymnasiumEnv and flatten(keys).get("manager.type") == "vector" and "env_id" in keys
        manager = {"type": "vector" if is_batched and may_be_vectorized(keys["env_id"]) else "base"}
        safe_config = merge(
            {**adapter.disable_outputs(keys), "manager": manager},
            {"manager": layers[1].get("env", {}).get("manager", {})},
        )
        env_count = adapter.schema.parse(adapter.with_defaults(safe_config), "env.").evaluator_env_num
        self._env_count = min(env_count, MAX_ENV_COUNT)
        eval_config = adapter.create_evaluator_env_cfg({**safe_config, "evaluator_env_num": 1})[0]
        self._env_config = adapter.disable_outputs(eval_config)
        with contextlib.closing(self.create_env()) as env:
            self.agent.spec.check_spaces(env.observations, env.actions, self.directory.path)
            self.env_id, self.opponent = env.cfg.gym_id, env.opponent

    def create_env(self, **keys: Any) -> GymnasiumEnv:
        """Return a new evaluation environment, with `keys` over its config and the agent's wrapper statistics."""
        with contextlib.ExitStack() as stack:
            env = stack.enter_context(contextlib.closing(self._adapter({**self._env_config, **keys})))
            env.set_wrapper_statistics(self.agent.wrapper_statistics)
            stack.pop_all()
        return env

    def evaluate(self, episode_count: int, seed: int) -> Evaluation:
        """Run held-out episodes."""
        configs, repeat = [self._env_config] * min(episode_count, self._env_count), self.agent.action_repeat
        with use_thread_count(1), VectorEnv(self._adapter, configs, repeat, get_held_out_seeds(seed)) as envs:
            runner = EvaluationRunner(envs, self.agent.forward, seed, self.opponent)
            runner.set_statistics(self.agent.wrapper_statistics)
            returns = runner.run_episodes(episode_count)
        self.opponent = runner.opponent
        return Evaluation.from_episodes(returns, envs.pop_episodes(), self._info_keys)

    def record_videos(self, out: Path | None, episode_count: int, seed: int, show_search: bool) -> Iterator[Path]:
        """Write each episode in real time, and yield its file. Only a file that `out` names is replaced."""
        path = out or self.directory.path / "watch.gif"
        require_video_suffix(path)
        if show_search and not isinstance(self.agent, MuZeroAgent):
            raise UserError(f"the agent in {self.directory.path} does not search: leave out --search")
        require_encoder()
        with contextlib.closing(self.create_env()) as env:
            if not (env.can_render or show_search):
                raise UserError(f"{self.env_id} cannot render: see `python -m zoo check`, or add --search")
            env.seed(int(get_held_out_seeds(seed).generate_state(1, np.uint64)[0]))
            printer = ProgressPrinter()
            stride = math.ceil(env.fps / GIF_FPS) if path.suffix.lower() == ".gif" else 1
            for episode in range(episode_count):
                video_path = out if out and not episode else find_unused_path(path)
                frames = render_episode(self.agent, env, stride, show_search)
                label = f"Recording episode {episode + 1} of {episode_count}"
                write_video(printer.track(frames, label, stride), video_path, env.fps / stride)
                yield video_path
