"""The artifacts in a run's directory: its learning curve, and a video of its best agent."""

import itertools
import logging
import math
from pathlib import Path

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.envs.adapter import GIF_FPS, GymnasiumEnv
from lzero_ext.errors import RenderError
from lzero_ext.tools.render import render_episode
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.progress import ProgressPrinter
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.trainer import Plugins
from lzero_ext.utils.video import write_video

logger = logging.getLogger(__name__)

MAX_GIF_SECONDS = 40


def plot_curve(cfg: ExperimentConfig, run: Path) -> None:
    from lzero_ext.tools.plots import plot_run  # matplotlib is slow to import, so not before training

    directory = RunDirectory(run)
    title = f"{cfg.env.gym_id}, seed {cfg.seed}"
    plot_run(directory.metrics.read(), title, cfg.env.stop_value, directory.curve, by=cfg.budget[1])


def record_agent(agent: BaseAgent, env: GymnasiumEnv, path: Path) -> None:
    """Record the start of one episode in real time."""
    stride = math.ceil(env.fps / GIF_FPS)
    frames = itertools.islice(render_episode(agent, env, stride), round(MAX_GIF_SECONDS * env.fps / stride) + 1)
    try:
        write_video(ProgressPrinter().track(frames, f"Recording {path.name}", stride), path, env.fps / stride)
    except RenderError as error:  # the run is complete without its video
        logger.warning("%s was not written: %s", path.name, error)


LOCAL_PLUGINS = Plugins(plot_curve, record_agent)
