"""Progress output: rich's live display on a terminal, and plain lines otherwise."""

import datetime
import sys
import time
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TextColumn
from rich.text import Text

SECONDS_BETWEEN_LINES = 10
SECONDS_BEFORE_PROGRESS = 3


def format_duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def format_score(score: float) -> str:
    return f"{score:.1f}" if abs(score) >= 10 else f"{score:.3g}"


class ProgressPrinter:
    """Prints to stderr at intervals, so that work which ends soon prints nothing."""

    def __init__(self) -> None:
        self._next_time = time.monotonic() + SECONDS_BEFORE_PROGRESS

    def print_progress(self, text: str) -> None:
        if (now := time.monotonic()) >= self._next_time:
            self._next_time = now + SECONDS_BETWEEN_LINES
            print(text, file=sys.stderr, flush=True)

    def track[T](self, frames: Iterable[T], label: str, stride: int) -> Iterator[T]:
        """Yield `frames`, which are `stride` environment steps apart."""
        for index, frame in enumerate(frames):
            self.print_progress(f"{label}: step {index * stride:,}")
            yield frame


class ProgressDisplay(Progress):
    """A status line above a progress bar. If stdout is not a terminal, the line is printed at intervals instead."""

    def __init__(self, device: str, budget: int, unit: str = "steps") -> None:
        self._device, self._budget, self._unit = device, budget, unit
        self._status, self._print_time = "", time.monotonic()
        console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = BarColumn(20), TextColumn("{task.description}", markup=False)
        super().__init__(
            *columns, console=console, refresh_per_second=4, transient=True, disable=not console.is_interactive
        )
        self._task_id = self.add_task("", total=budget, visible=False)  # until there is a status

    def get_renderables(self) -> Iterable[RenderableType]:
        return Text(self._status), *super().get_renderables()

    def show_status(self, steps: int, speed: float, score: float | None, activity: str, persist: bool) -> None:
        """Update the display. With `persist`, the status is also printed as a line that stays."""
        self._status = " | ".join([
            self._device,
            f"{steps:,}/{self._budget:,} {self._unit}",
            f"{speed:,.0f} {self._unit}/s",
            "return -" if score is None else f"return {format_score(score)}",
            f"{format_duration(max(0, self._budget - steps) / speed) if speed else '-'} of budget left",
        ])  # fmt: skip
        self.update(self._task_id, completed=steps, description=activity, visible=True)
        if persist or (self.disable and time.monotonic() - self._print_time >= SECONDS_BETWEEN_LINES):
            self._print_time = time.monotonic()
            self.console.print(f"{self._status} | {activity}")
