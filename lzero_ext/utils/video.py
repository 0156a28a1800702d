"""GIFs and videos. Frames stream through imageio to ffmpeg, so memory does not grow with an episode's length."""

import contextlib
import logging
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import imageio.v2 as imageio
import imageio_ffmpeg
import numpy as np

from lzero_ext.errors import RunError, UserError
from lzero_ext.utils.requirements import format_install_command
from lzero_ext.utils.serialization import generate_numbered_names, open_atomic, wrap_write_errors

logger = logging.getLogger(__name__)

# One palette per frame: a global palette would make ffmpeg buffer every frame, as imageio's Pillow writer does.
PALETTE_FILTER = "split[a][b];[a]palettegen=max_colors=64:stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
EVEN_SIZE_FILTER = "pad=ceil(iw/2)*2:ceil(ih/2)*2"  # H.264 requires an even width and height
ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    ".gif": {"codec": "gif", "pixelformat": "pal8", "output_params": ("-f", "gif", "-vf", PALETTE_FILTER)},
    ".mp4": {"codec": "libx264", "pixelformat": "yuv420p", "output_params": ("-vf", EVEN_SIZE_FILTER)},
}


def require_video_suffix(path: Path) -> None:
    if path.suffix.lower() not in ENCODER_OPTIONS:
        raise UserError(f"--out should end in .gif or .mp4: got {path}")


def require_encoder() -> None:
    with contextlib.suppress(RuntimeError):
        if shutil.which(imageio_ffmpeg.get_ffmpeg_exe()):
            return
    raise UserError(f"recording needs ffmpeg: run `{format_install_command('--force-reinstall', 'imageio-ffmpeg')}`")


class VideoWriter:
    """Encodes frames into a temporary file, in the format that `suffix` names. `close` deletes that file."""

    def __init__(self, suffix: str, fps: float) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self._path = Path(self._directory.name, "video.mp4")  # imageio's ffmpeg plugin refuses the suffix .gif
        self.suffix, options = suffix, ENCODER_OPTIONS[suffix.lower()]
        options = {**options, "output_params": list(options["output_params"]), "quality": None, "macro_block_size": 1}
        options["ffmpeg_log_level"] = "error"
        self._writer = imageio.get_writer(self._path, "FFMPEG", "I", fps=fps, **options)
        self._frame_count = 0

    def add_frame(self, frame: np.ndarray) -> None:
        """Append an RGB frame (H, W, 3). All frames must have the same shape."""
        try:
            self._writer.append_data(np.asarray(frame, np.uint8))
        except OSError:
            raise self._create_encoder_error() from None
        self._frame_count += 1

    def save(self, path: Path) -> None:
        """Finish encoding, and copy the video to `path`."""
        self._writer.close()
        try:  # imageio ignores ffmpeg's exit status, so a full disk would leave a truncated file unnoticed
            encoded_count, _ = imageio_ffmpeg.count_frames_and_secs(self._path)
        except RuntimeError:
            raise self._create_encoder_error() from None
        if encoded_count != self._frame_count:
            raise self._create_encoder_error()
        with open_atomic(path) as partial, wrap_write_errors(path):
            shutil.copyfile(self._path, partial)

    def close(self) -> None:
        with self._directory:
            self._writer.close()

    def _create_encoder_error(self) -> RunError:
        return RunError(f"ffmpeg could not write {self._path}: check the free space there, and IMAGEIO_FFMPEG_EXE")


def write_video(frames: Iterable[np.ndarray], path: str | Path, fps: float) -> None:
    """Write a .gif or an .mp4 atomically."""
    with contextlib.closing(VideoWriter(Path(path).suffix, fps)) as writer:
        for frame in frames:
            writer.add_frame(frame)
        writer.save(Path(path))


class EpisodeRecorder(VideoWriter):
    """A video that is saved into `directory`, under a name that no other file has."""

    def __init__(self, directory: str, suffix: str, fps: float) -> None:
        self._output_directory = Path(directory)
        self._output_directory.mkdir(parents=True, exist_ok=True)
        super().__init__(suffix, fps)

    def finish(self, name: str | None) -> None:
        """Save the video as `name`, or discard it if that is None."""
        with contextlib.closing(self):
            if name is not None:
                with wrap_write_errors(self._output_directory):
                    path = self._reserve_path(name.replace("/", "_"))  # an id may have a namespace
                try:
                    self.save(path)
                except BaseException:
                    path.unlink()
                    raise
                logger.info("saved %s", path)

    def _reserve_path(self, name: str) -> Path:
        for stem in generate_numbered_names(name):
            path = self._output_directory / f"{stem}{self.suffix}"
            with contextlib.suppress(FileExistsError):
                path.touch(exist_ok=False)  # atomic, so no other process gets the same name
                break
        return path
