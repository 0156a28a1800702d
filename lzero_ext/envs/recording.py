"""Recording every episode of an environment, under the keys and the file names of LightZero."""

import abc
import time
from collections.abc import Iterable

import numpy as np

from lzero_ext.envs.config import EnvConfig
from lzero_ext.errors import UserError
from lzero_ext.utils.video import EpisodeRecorder, require_encoder, write_video

GIF_FPS = 20


class RecordingMixin(abc.ABC):
    cfg: EnvConfig
    can_render: bool
    fps: float
    _gif: EpisodeRecorder | None = None  # of the episode in progress
    _video: EpisodeRecorder | None = None

    @abc.abstractmethod
    def render(self) -> np.ndarray:
        """Return the current state as an RGB frame (H, W, 3)."""

    def enable_save_replay(self, replay_path: str | None = None) -> None:
        """From the next `reset`, write an MP4 of every episode into `replay_path`."""
        self._require_recording()
        self._video_directory: str | None = replay_path or "video"

    @staticmethod
    def display_frames_as_gif(frames: Iterable[np.ndarray], path: str) -> None:
        write_video(frames, path, GIF_FPS)

    def _configure_recording(self) -> None:
        # dizoo's configs set `replay_path` for DI-engine's `eval`, which passes it to `enable_save_replay`.
        self._video_directory = None if self.cfg.observation_format == "array" else self.cfg.replay_path
        self._gif_directory = self.cfg.replay_path_gif if self.cfg.save_replay_gif else None
        if self._gif_directory or self._video_directory:
            self._require_recording()

    def _require_recording(self) -> None:
        if not self.can_render:
            raise UserError(f"{self.cfg.gym_id} cannot be recorded: it has no rgb_array render mode")
        require_encoder()

    def _start_recording(self) -> None:
        if self._gif_directory:
            self._gif = EpisodeRecorder(self._gif_directory, ".gif", min(GIF_FPS, self.fps))
        if self._video_directory:
            self._video = EpisodeRecorder(self._video_directory, ".mp4", self.fps)
        self._record_frame()

    def _record_frame(self) -> None:
        if self._gif or self._video:
            frame = self.render()
            for recorder in filter(None, (self._gif, self._video)):
                recorder.add_frame(frame)

    def _finish_recording(self, episode_name: str, is_finished: bool, step_count: int) -> None:
        """Keep the GIF of a finished episode, and the video of any that took a step."""
        gif, video, self._gif, self._video = self._gif, self._video, None, None
        name, now = self.cfg.gym_id, time.strftime("%Y%m%d%H%M%S")
        if gif:
            gif.finish(f"{name}_{episode_name}_{now}" if is_finished else None)
        if video:
            video.finish(f"{name}-video-{now}" if step_count else None)
