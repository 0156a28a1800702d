"""The middleware that saves the complete state of a run, and restores it.

Replacing state.safetensors commits a checkpoint. The replay buffer's immutable fields are in separate segment files:
each is written once, before the first state that lists it, and deleted after the last.
"""

import contextlib
import time
from pathlib import Path
from typing import Any

from lzero_ext.algorithms.base import Algorithm, Collector
from lzero_ext.algorithms.model_file import get_model_path, write_model_file
from lzero_ext.compat.migrations import migrate_count_bonus, migrate_replay_fields
from lzero_ext.engine import OnlineRLContext, task
from lzero_ext.errors import UserError
from lzero_ext.training.callbacks import CallbackRunner
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.training.evaluator import Evaluator
from lzero_ext.training.learner import Learner
from lzero_ext.training.reporting import Reporter
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.utils.serialization import State, load_tree, save_tree, wrap_load_errors

CHECKPOINT_INTERVAL_SECONDS = 15.0
MAX_CHECKPOINT_TIME_FRACTION = 0.02  # the longer a checkpoint takes, the later the next
SEGMENT_BYTES = 64 << 20


class CheckpointCallback:
    def __init__(
        self,
        cfg: ExperimentConfig,
        directory: RunDirectory,
        algorithm: Algorithm,
        collector: Collector,
        learner: Learner,
        reporter: Reporter,
        evaluator: Evaluator,
        callbacks: CallbackRunner,
        env_fingerprint: str | None,
    ) -> None:
        self._cfg, self._directory, self._algorithm, self._evaluator = cfg, directory, algorithm, evaluator
        self._learner, self._env_fingerprint, self._buffer = learner, env_fingerprint, algorithm.replay_buffer
        # Each has `state_dict` and `load_state_dict`. They are loaded in this order.
        self._parts: dict[str, Any] = {} if self._buffer is None else {"replay_buffer": self._buffer}
        self._parts |= {"algorithm": algorithm, "collector": collector, "learner": learner}
        self._parts |= {"reporter": reporter, "evaluator": evaluator, "callbacks": callbacks}
        self._records = {"progress": algorithm.progress, "episode_statistics": algorithm.episode_statistics}
        self._segments: list[list[int]] = []  # [start, end) of each, in insertions
        self._exported_evaluation = evaluator.evaluated_at
        self._saved_at, self._save_seconds = time.monotonic(), 0.0

    def __call__(self, ctx: OnlineRLContext) -> None:
        elapsed = time.monotonic() - self._saved_at
        has_new_evaluation = self._evaluator.evaluated_at != self._exported_evaluation
        is_due = has_new_evaluation or elapsed >= CHECKPOINT_INTERVAL_SECONDS
        if task.finish or (is_due and self._save_seconds <= MAX_CHECKPOINT_TIME_FRACTION * elapsed):
            self.save()
        elif has_new_evaluation:
            self.write_model_files()

    def save(self) -> None:
        self._learner.wait_for_updates()
        started = time.monotonic()
        self._save_state()
        self.write_model_files()
        self._saved_at = time.monotonic()
        self._save_seconds = self._saved_at - started

    def _save_state(self) -> None:
        segments = self._save_segments()
        parts = {name: part.state_dict() for name, part in self._parts.items()}
        parts |= {name: vars(record) for name, record in self._records.items()}
        identity = {"config": self._cfg.model_dump(mode="json"), "env_fingerprint": self._env_fingerprint}
        save_tree(self._directory.state, {**identity, "segments": segments, "results": None, **parts})
        self._segments, used_paths = segments, {self._segment_path(*segment) for segment in segments}
        for path in self._directory.state.parent.glob("*rows-*"):
            if path not in used_paths:
                path.unlink()

    def save_results(self, results: State) -> None:
        """Add `results` to the last checkpoint, which marks the run as finished. Call it after the final write."""
        save_tree(self._directory.state, {**load_tree(self._directory.state), "results": results})

    def write_model_files(self, only_damaged: bool = False) -> None:
        """Write the best and the latest model files. Until the first evaluation, the best is the latest."""
        evaluator = self._evaluator
        latest = self._algorithm.get_weights(), evaluator.get_statistics()
        best = (evaluator.best_weights, evaluator.best_statistics) if evaluator.best_weights else latest
        for name, (weights, statistics) in (("best", best), ("latest", latest)):
            path = get_model_path(self._directory.path, name)
            with contextlib.suppress(UserError):
                if only_damaged and load_tree(path):
                    continue
            tree: State = {**weights, **({"wrapper_statistics": statistics} if statistics else {})}
            write_model_file(path, tree, self._algorithm.spec)
        self._exported_evaluation = self._evaluator.evaluated_at

    def restore(self, state: State) -> None:
        with wrap_load_errors(self._directory.state):
            self._segments = [[int(start), int(end)] for start, end in state["segments"]]
        for start, end in self._segments:
            if not (path := self._segment_path(start, end)).is_file():
                raise UserError(f"cannot resume: {path} is missing, and holds part of the replay buffer")
            with wrap_load_errors(path):
                self._parts["replay_buffer"].load_immutable_fields(start, migrate_replay_fields(load_tree(path)))
        with wrap_load_errors(self._directory.state):
            migrate_count_bonus(state, self._buffer)
            for name, record in self._records.items():
                vars(record).update({key: state[name][key] for key in vars(record)})
            for name, part in self._parts.items():
                if name in state or name != "callbacks":  # formats 2 and 3 have none
                    part.load_state_dict(state[name])
        self._exported_evaluation = self._evaluator.evaluated_at

    def _save_segments(self) -> list[list[int]]:
        """Write the rows that are new, and return every segment that still holds a row of the buffer."""
        if (buffer := self._buffer) is None:
            return []
        segment_length, oldest = max(1, SEGMENT_BYTES // buffer.row_bytes), buffer.insert_count - len(buffer)
        segments = [[start, end] for start, end in self._segments if end > oldest]
        for start in range(segments[-1][1] if segments else oldest, buffer.insert_count, segment_length):
            segments.append([start, end := min(start + segment_length, buffer.insert_count)])
            save_tree(self._segment_path(start, end), buffer.get_immutable_fields(start, end))
        return segments

    def _segment_path(self, start: int, end: int) -> Path:
        return self._directory.state.with_name(f"rows-{start}-{end}.safetensors")
