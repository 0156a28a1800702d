"""An object in a worker process, which can neither outlive nor block its parent, under any start method."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
import gymnasium

from lzero_ext.errors import RunError, UserError
from lzero_ext.utils.signals import TICK_COUNT, format_timeout_message

CLOSE_TIMEOUT_SECONDS = 5
# Fork starts at once, and needs no main guard in the user's script. It is safe only on Linux.
DEFAULT_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def get_usable_core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def enable_script_pickling() -> None:
    """Let an environment pass the functions and classes of its own file to `multiprocessing`.

    That file is run and not imported, so pickling them by name fails. Objects of imported modules are unaffected.
    """
    if not hasattr(ForkingPickler, "reducer_override"):
        ForkingPickler.reducer_override = staticmethod(_reduce_script_object)  # type: ignore[assignment,method-assign]


def _reduce_script_object(value: object) -> Any:
    if isinstance(value, type | types.FunctionType) and value.__module__ not in sys.modules:
        return pickle.loads, (cloudpickle.dumps(value),)
    return NotImplemented


def serialize_factory(factory: Callable[[], object], start_method: str) -> bytes:
    """Pickle `factory` and every id that gymnasium does not register itself."""
    specs, errors = {}, {}
    for env_id, spec in gymnasium.registry.items():
        if not str(spec.entry_point).startswith("gymnasium.envs."):
            try:
                specs[env_id] = cloudpickle.dumps(spec)
            except (pickle.PicklingError, TypeError, RuntimeError) as error:
                errors[env_id] = f"{env_id} cannot be pickled, as the start method {start_method} requires: {error}"
    return pickle.dumps((cloudpickle.dumps(factory), specs, errors))


def deserialize_factory(payload: bytes) -> Callable[[], object]:
    """Register the ids in `payload`, and return its factory. This runs code: `payload` is from the parent process."""
    factory, specs, errors = pickle.loads(payload)
    warnings.filterwarnings("ignore", ".*Overriding environment")  # a module may register its ids again when imported
    for env_id, spec in specs.items():
        try:
            gymnasium.registry[env_id] = pickle.loads(spec)
        except (ImportError, AttributeError) as error:
            errors[env_id] = f"{env_id} cannot be loaded in a worker process: {error}"
    for env_id, message in errors.items():  # an id that was not transferred is an error only if it is made
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, functools.partial(_raise_transfer_error, message))
    return pickle.loads(factory)


def _raise_transfer_error(message: str, **_: object) -> gymnasium.Env:
    raise UserError(f"{message}. Create that object in the environment's constructor, or set env.manager.type=base")


def get_start_method() -> str:
    """Return the start method that the user set; or else `DEFAULT_START_METHOD`."""
    return multiprocessing.get_start_method(allow_none=True) or DEFAULT_START_METHOD


class Worker:
    def __init__(
        self, make: Callable[[], object], timeout: float | None, name: str, start_method: str = DEFAULT_START_METHOD
    ) -> None:
        """Unless `start_method` is fork, `make` is pickled, with the gymnasium ids that it may need."""
        context: Any = multiprocessing.get_context(start_method)
        factory = make if start_method == "fork" else serialize_factory(make, start_method)
        (requests, self._requests), (self._responses, responses) = (
            context.Pipe(duplex=False),
            context.Pipe(duplex=False),
        )
        self._is_importing = start_method != "fork" and timeout is not None  # imports do not count towards `timeout`
        arguments = factory, requests, responses, self._is_importing
        self._process = context.Process(target=_serve, name=name, args=arguments, daemon=True)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of a fork with threads
            self._process.start()
        requests.close()
        responses.close()
        self._timeout, self._is_busy = timeout, False

    def fileno(self) -> int:
        """For `multiprocessing.connection.wait`: it can be read once there is a response."""
        return self._responses.fileno()

    def submit(self, method: str, arguments: tuple[Any, ...] = ()) -> None:
        self._is_busy = True
        with contextlib.suppress(ConnectionError):  # `get_result` reports the cause
            self._requests.send((method, arguments))

    def get_result(self) -> Any:
        """Return the method's result, or raise its exception with the worker's traceback as a note."""
        if self._is_importing:
            with contextlib.suppress(EOFError, ConnectionError):  # the next read reports it
                self._responses.recv()
            self._is_importing = False
        if self._timeout and not any(self._responses.poll(self._timeout / TICK_COUNT) for _ in range(TICK_COUNT)):
            raise RunError(format_timeout_message(self._timeout))
        try:
            result, error = self._responses.recv()
        except (EOFError, ConnectionError):
            self._process.join(CLOSE_TIMEOUT_SECONDS)
            raise RunError(f"{self._process.name} died, with exit code {self._process.exitcode}") from None
        self._is_busy = False
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        if not self._is_busy or self._responses.poll():  # an unread response means that it is idle
            self.submit("close")
            self._process.join(CLOSE_TIMEOUT_SECONDS)
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()
        self._requests.close()
        self._responses.close()


def _serve(factory: Callable[[], object] | bytes, requests: Connection, responses: Connection, notify: bool) -> None:
    # These signals reach a whole process group, and the parent has yet to save. A child process of the served object
    # must still obey `terminate`: exec resets a handler, though not SIG_IGN, and the hook resets it after a fork.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    multiprocessing.current_process().daemon = False  # a daemonic process may not start processes
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    if notify:
        responses.send(None)
    instance, method = None, ""
    while method != "close":
        method, arguments = requests.recv()
        try:
            if instance is None:
                instance = (deserialize_factory(factory) if isinstance(factory, bytes) else factory)()
            responses.send((getattr(instance, method)(*arguments), None))
        except Exception as error:
            responses.send((None, _make_picklable(error)))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _make_picklable(error: Exception) -> Exception:
    traceback_text = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # as with a class whose constructor takes other arguments than it passes on
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"\nIn {multiprocessing.current_process().name}:\n{traceback_text}")
    return error
