"""Signal handlers: a deferred stop on SIGINT and SIGTERM, and a watchdog for environments that hang."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

from lzero_ext.errors import Stopped

SIGNAL_DEBOUNCE_SECONDS = 1.0  # `timeout` and job schedulers signal a process, and then its whole group
TICK_COUNT = 10  # a wait is counted in parts, so that time spent suspended counts as one of them at most


class StopRequest:
    """Defers SIGINT and SIGTERM while it is entered. A second signal raises `KeyboardInterrupt` immediately."""

    def __init__(self) -> None:
        self._signal_number: int | None = None
        self._is_interruptible, self._request_time = False, 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only that thread receives signals
            self._handlers = {
                number: signal.signal(number, self._handle_signal) for number in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def raise_if_requested(self) -> None:
        """Raise `Stopped` if a signal has arrived. Call it only where the run's state is consistent."""
        if self._signal_number is not None:
            raise Stopped(self._signal_number)

    @contextlib.contextmanager
    def allow_interrupt(self) -> Iterator[None]:
        """Raise `Stopped` immediately within the block, which must not modify checkpointed state."""
        self._is_interruptible = True
        try:
            self.raise_if_requested()
            yield
        finally:
            self._is_interruptible = False

    def _handle_signal(self, number: int, _: Any) -> None:
        if self._signal_number is None:
            self._signal_number, self._request_time = number, time.monotonic()
            if self._is_interruptible:
                self.raise_if_requested()
        elif time.monotonic() - self._request_time > SIGNAL_DEBOUNCE_SECONDS:
            raise KeyboardInterrupt


def format_timeout_message(seconds: float | None) -> str:
    return f"the environment has not answered for {seconds:g} s: if it is that slow, raise env.manager.step_timeout"


class StepTimeoutError(TimeoutError):
    """Not a `RunError`, since its traceback shows where the environment was."""


class Watchdog:
    """Raises inside the block once it has gone `seconds` without a `feed`. Only a POSIX main thread can have one."""

    def __init__(self, seconds: float | None) -> None:
        is_supported = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
        self._seconds, self._ticks = seconds if is_supported else None, 0

    def feed(self) -> None:
        self._ticks = 0

    def __enter__(self) -> Self:
        self.feed()
        if self._seconds:
            self._handler = signal.signal(signal.SIGALRM, self._tick)
            self._timer = signal.setitimer(signal.ITIMER_REAL, self._seconds / TICK_COUNT, self._seconds / TICK_COUNT)
        return self

    def __exit__(self, *_: object) -> None:
        if self._seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, self._handler)
            signal.setitimer(signal.ITIMER_REAL, *self._timer)

    def _tick(self, *_: Any) -> None:
        self._ticks += 1
        if self._ticks > TICK_COUNT:
            raise StepTimeoutError(format_timeout_message(self._seconds))
