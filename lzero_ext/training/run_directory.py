"""A run's directory and its metrics files. A process that writes them holds the directory's lock."""

import contextlib
import glob
import itertools
import json
import os
import platform
import re
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from lzero_ext.errors import InUseError, UserError
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.stored_config import format_run_config, read_origin
from lzero_ext.utils.serialization import (
    FORMAT_VERSION,
    LOCK_FILE,
    generate_numbered_names,
    get_partial_path,
    lock_directory,
    require_no_link,
    wrap_write_errors,
    write_atomic,
)

REPORTED_PACKAGES = (
    *("ale-py", "box2d", "box2d-py", "di-engine", "gymnasium", "lzero-ext", "minigrid", "mpe2", "mujoco", "numba"),
    *("numpy", "onnxruntime", "pettingzoo", "ray", "torch"),
)


class MetricsLog:
    def __init__(self, run: Path) -> None:
        self.path = run / "metrics.jsonl"
        self.content = bytearray()  # what this run has logged; a checkpoint holds a copy
        self.events_directory = run / "tensorboard"
        self.step_key = "env_step"  # the horizontal axis
        # TensorBoard's own writer would put the machine's name here, and lose a failed write in its thread.
        self._events = self.events_directory / f"events.out.tfevents.{time.time_ns()}"

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def log(self, record: dict[str, Any]) -> None:
        line = (json.dumps(record) + "\n").encode()
        with wrap_write_errors(self.path), self.path.open("ab") as file:
            file.write(line)
        self.content += line
        self._write_events(record)

    def read(self) -> list[dict[str, Any]]:
        """Return the records of complete lines: the last line may be partially written."""
        try:
            lines = self.path.read_text(encoding="utf-8-sig").splitlines(keepends=True) if self.size else []
            records = [json.loads(line) for line in lines if line.strip() and line.endswith(("\n", "}"))]
        except ValueError as error:
            raise UserError(f"{self.path} is damaged: {error}") from None
        if not all(isinstance(record, dict) and {"env_step", "wall_seconds"} <= record.keys() for record in records):
            raise UserError(f"{self.path} is damaged: each line should be an object with env_step and wall_seconds")
        return records

    def is_intact(self) -> bool:
        return self.size == len(self.content) and (not self.size or self.path.read_bytes() == self.content)

    def rewrite(self) -> None:
        """Replace the file with `content`. This must precede `log`, which would otherwise append through a link."""
        if not (self.content or os.path.lexists(self.path)):
            return
        was_intact = self.is_intact()
        write_atomic(self.path, bytes(self.content))
        if not was_intact:
            stale_files = list(self.events_directory.glob("events.out.tfevents.*"))
            self._write_events(*self.read())
            for path in stale_files:
                with wrap_write_errors(path):
                    path.unlink()

    def _write_events(self, *records: dict[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event  # slow to import, so not before training
        from tensorboard.summary.writer.record_writer import RecordWriter

        step_key = self.step_key
        with wrap_write_errors(self._events):
            self._events.parent.mkdir(exist_ok=True)
            with self._events.open("ab") as file:
                for record in records:
                    values = [{"tag": tag, "simple_value": value} for tag, value in record.items() if tag != step_key]
                    wall_time = time.time() + record["wall_seconds"] - records[-1]["wall_seconds"]
                    event = Event(wall_time=wall_time, step=record[step_key], summary={"value": values})
                    RecordWriter(file).write(event.SerializeToString())


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = path = Path(path).expanduser()
        self.config, self.summary = path / "config.yaml", path / "summary.json"
        self.curve, self.gif = path / "curve.png", path / "replay.gif"
        self.checkpoints = path / "checkpoints"
        self.state = self.checkpoints / "latest" / "state.safetensors"
        self.metrics = MetricsLog(path)
        self._is_numbered: bool | None = None  # known only to the process that creates the run

    @classmethod
    def open_existing(cls, run: str | Path) -> Self:
        """Return the existing run at the path `run`, or raise `UserError`."""
        directory = cls(run)
        if not directory.config.is_file():
            raise UserError(f"{run} is not a run directory: it has no config.yaml")
        return directory

    @classmethod
    @contextlib.contextmanager
    def create(cls, name: str) -> Iterator[Self]:
        """Lock the first of NAME, NAME-2, ... that is new or empty."""
        requested = cls(name)
        for candidate in itertools.chain(
            [str(requested.path)], generate_numbered_names(str(requested._numbering_base))
        ):
            if (directory := cls(candidate)).is_free:
                with contextlib.ExitStack() as stack:
                    try:
                        stack.enter_context(directory.acquire_lock())
                    except InUseError:
                        continue
                    if directory.is_free:  # another run may have used it before the lock was acquired
                        directory._is_numbered = directory.path != requested.path
                        yield directory
                        return

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[Self]:
        require_no_link(self.checkpoints, self.checkpoints / "best", self.state.parent, self.metrics.events_directory)
        with lock_directory(self.path, "exp_name"):
            yield self

    @property
    def _numbering_base(self) -> Path:
        """`.` and `..` have no name to number, so their runs go into the subdirectories run, run-2 and so on."""
        return self.path / "run" if self.path.name in ("", "..") else self.path

    def find_numbered_runs(self) -> list["RunDirectory"]:
        """Return the directories that `create` used because this one was in use, oldest first."""
        base, runs = self._numbering_base, []
        for path in sorted(base.parent.glob(f"{glob.escape(base.name)}*"), key=lambda path: (len(path.name), path)):
            if path == self.path or not re.fullmatch(r"(-[1-9]\d*)?", path.name.removeprefix(base.name)):
                continue
            if not (run := RunDirectory(path)).config.is_file():
                is_numbered: bool | None = run.is_free and (path / LOCK_FILE).exists()
            else:
                is_numbered = origin.is_numbered if (origin := read_origin(run.config)) else path != base
            if is_numbered is not False:
                runs.append(run)
        return runs

    @property
    def is_free(self) -> bool:
        leftovers = {self.path / LOCK_FILE, get_partial_path(self.config)}
        try:
            return not self.path.exists() or (self.path.is_dir() and leftovers.issuperset(self.path.iterdir()))
        except OSError as error:
            raise UserError(f"exp_name: cannot read {self.path}: {error.strerror}") from None

    def write_config(self, cfg: ExperimentConfig, env_fingerprint: str | None) -> None:
        """The results of an earlier budget remain until they are replaced."""
        is_numbered = origin.is_numbered if (origin := read_origin(self.config)) else self._is_numbered
        write_atomic(self.config, format_run_config(cfg, self.path, is_numbered, env_fingerprint).encode())
        with wrap_write_errors(self.state.parent):  # so that deleted checkpoints can be told from ones not yet written
            self.state.parent.mkdir(parents=True, exist_ok=True)

    def write_summary(self, results: dict[str, Any]) -> None:
        versions = {"python": platform.python_version()}
        for name in REPORTED_PACKAGES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        summary = {"format_version": FORMAT_VERSION, **results, "versions": versions}
        write_atomic(self.summary, (json.dumps(summary, indent=2) + "\n").encode())
