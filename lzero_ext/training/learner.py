"""The middlewares that make the updates that are due, and the second process that they may run in."""

import multiprocessing
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from lzero_ext.algorithms.base import Algorithm
from lzero_ext.engine import OnlineRLContext
from lzero_ext.utils.processes import Worker, get_usable_core_count
from lzero_ext.utils.serialization import State


def can_fork_learner() -> bool:
    """Only on Linux is it safe to fork torch."""
    is_supported = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return is_supported and get_usable_core_count() > 1


class LearnerProcess:
    """Runs one task at a time: in a subprocess after `fork`, or else synchronously, with the same result."""

    def __init__(self, **tasks: Callable[..., Any]) -> None:
        self._tasks, self._result = types.SimpleNamespace(**tasks, can_compute_gradients=_can_compute_gradients), None
        self._worker: Worker | None = None

    def register_tasks(self, **tasks: Callable[..., Any]) -> None:
        """Add callables that `submit` can name. This must precede `fork`."""
        vars(self._tasks).update(tasks)

    def fork(self) -> None:
        """Start the subprocess, if a second core is usable."""
        if can_fork_learner():
            self._worker = Worker(lambda: self._tasks, None, "the learner's process")
            self.submit("can_compute_gradients")
            if not self.get_result():
                self.close()

    @property
    def is_subprocess(self) -> bool:
        return self._worker is not None

    def submit(self, task_name: str, *arguments: Any) -> None:
        if self._worker:
            self._worker.submit(task_name, arguments)
        else:
            self._result = getattr(self._tasks, task_name)(*arguments)

    def get_result(self) -> Any:
        return self._worker.get_result() if self._worker else self._result

    def close(self) -> None:
        if self._worker:
            self._worker.kill()
        self._worker = None


@torch.enable_grad()
def _can_compute_gradients() -> bool:
    """On a machine with a GPU, autograd fails after a fork if it was used before the fork."""
    try:
        torch.ones((), requires_grad=True).backward()
    except RuntimeError:
        return False
    return True


class Learner:
    """The learner process runs one block of updates while this one collects, and samples the next block.

    A block takes effect only when the next one is submitted, however early it ends, so no result depends on timing.
    """

    def __init__(self, algorithm: Algorithm, process: LearnerProcess, max_update_count: int | None) -> None:
        self._algorithm, self._process, self._max_update_count = algorithm, process, max_update_count
        self._output: State | None = None  # of the last block
        self._is_running = False
        self.metrics: dict[str, float] = {}  # of the last update that has taken effect
        process.register_tasks(run_updates=algorithm.run_updates)

    @property
    def due_update_count(self) -> int:
        scheduled_count = self._algorithm.get_scheduled_update_count()
        return max(
            0, min(scheduled_count, self._max_update_count or scheduled_count) - self._algorithm.progress.updates
        )

    def sample(self, ctx: OnlineRLContext) -> None:
        """Set `ctx.train_data` to the batches of the next block, if any update is due."""
        if count := min(self.due_update_count, self._algorithm.updates_per_block):
            ctx.train_data = self._algorithm.sample_batches(count)

    def train(self, ctx: OnlineRLContext) -> None:
        """Submit `ctx.train_data`, and set `ctx.train_output` to the metrics of the block before it."""
        if ctx.train_data:
            self._wait()
            self._algorithm.prepare_updates(ctx.train_data, self._output)
            if self._output:
                ctx.train_output = self.metrics = self._output["metrics"]
            self._algorithm.progress.updates += len(ctx.train_data)
            self._process.submit("run_updates", ctx.train_data)
            self._is_running = True

    def wait_for_updates(self) -> None:
        """Return once the weights are constant, and valid for an evaluation or a checkpoint."""
        self._wait()
        self._algorithm.prepare_evaluation()

    def state_dict(self) -> State:
        return {"output": self._output, "metrics": self.metrics}

    def load_state_dict(self, state: State) -> None:
        self._output, self.metrics = state["output"], state["metrics"]

    def _wait(self) -> None:
        if self._is_running:
            self._output, self._is_running = self._process.get_result(), False
