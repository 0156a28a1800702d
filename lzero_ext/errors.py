"""Errors with a known cause. The command line prints their message without a traceback."""

import signal
from pathlib import Path

ENV_FILE_HINT = "If a file or a module of yours registers it, name that with --env FILE or --env MODULE"


class UserError(ValueError):
    """Invalid input from the user. The command line exits with status 2."""


class InUseError(UserError):
    """Another process holds the directory's lock."""


class RunError(RuntimeError):
    """A failure during a run. The command line exits with status 1."""


class RenderError(RunError):
    """An environment's `render` failed."""


class DivergedError(RunError):
    """A quantity in training stopped being a finite number."""


class Stopped(KeyboardInterrupt):
    """A signal ended the run at a point where its state was consistent."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal.Signals(signal_number).name)
        self.number = signal_number
        self.directory: Path | None = None  # where that state was saved
