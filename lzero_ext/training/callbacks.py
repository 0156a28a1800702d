"""Callbacks: user code that runs after each episode, block of updates and evaluation."""

import contextlib
import logging
import pickle
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lzero_ext.algorithms.base import Algorithm
from lzero_ext.engine import OnlineRLContext, task
from lzero_ext.envs.method_calls import MethodCall
from lzero_ext.envs.vector import Episode
from lzero_ext.envs.wrappers import decode_value, encode_value
from lzero_ext.errors import UserError
from lzero_ext.training.metrics import Evaluation, RunningMeans, convert_to_scalar
from lzero_ext.utils.serialization import State

logger = logging.getLogger(__name__)

type Middleware = Callable[[OnlineRLContext], Any]
type EnvCaller = Callable[[MethodCall], list[Any]]


class Run:
    """What a callback can read of the run, and do to it."""

    def __init__(
        self, config: Any, directory: Path, algorithm: Algorithm, call_envs: EnvCaller, call_eval_envs: EnvCaller
    ) -> None:
        self.config, self.directory, self._progress = config, directory, algorithm.progress
        self._call_envs, self._call_eval_envs = call_envs, call_eval_envs
        self.logged_means = RunningMeans()
        self.is_stopped = False

    @property
    def env_steps(self) -> int:
        return self._progress.env_steps

    @property
    def updates(self) -> int:
        return self._progress.updates

    def log(self, **metrics: Any) -> None:
        """Add scalars to the next record of the metrics, which holds the mean of each since the last record."""
        self.logged_means.add({name: convert_to_scalar(value, f"the metric {name}") for name, value in metrics.items()})

    def stop(self) -> None:
        """End training. The run is evaluated, tested and saved as at the end of its budget."""
        self.is_stopped = task.finish = True

    def call_envs(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each training environment at once, and return the results by env id."""
        return self._call_envs(_create_call(method, args, kwargs))

    def call_eval_envs(self, method: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of each evaluation environment, and return the results by env id."""
        return self._call_eval_envs(_create_call(method, args, kwargs))


def _create_call(method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> MethodCall:
    """Copy the arguments through their stored form, which refuses one that a checkpoint could not hold."""
    return MethodCall(method, *decode_value(encode_value((args, kwargs), f"the call of {method}")))


class Callback:
    """Override any of these methods. The attributes that they change are saved with each checkpoint.

    To choose what is saved, define `state_dict()` and `load_state_dict(state)`.
    """

    def on_start(self, run: Run) -> None:
        """Called before the first step, and again on each resume, after the state is loaded."""

    def on_episode(self, run: Run, episode: Episode) -> None:
        """Called for each finished training episode."""

    def on_update(self, run: Run, metrics: Mapping[str, float]) -> None:
        """Called after each block of updates, with the losses of its last one."""

    def on_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        """Called after each evaluation, but not after the final test."""

    def on_end(self, run: Run) -> None:
        """Called when training ends, also by an error or a signal."""


def check_callbacks(callbacks: object) -> list[Callback | Middleware]:
    """Return `callbacks` as a list, or raise `UserError`."""
    if not isinstance(callbacks, list | tuple):
        raise UserError(f"callbacks should be a list, in Python: got {callbacks!r}")
    for callback in callbacks:
        if isinstance(callback, type) or not (isinstance(callback, Callback) or callable(callback)):
            raise UserError(
                f"a callback is an instance of lzero_ext.Callback, or a DI-engine middleware: got {callback!r}"
            )
        hooks = {name for name in dir(callback) if name.startswith("on_") and callable(getattr(callback, name))}
        if isinstance(callback, Callback) and (unknown := sorted(hooks - set(vars(Callback)))):
            known = ", ".join(name for name in vars(Callback) if name.startswith("on_"))
            raise UserError(f"{type(callback).__name__}.{unknown[0]} would never be called: the methods are {known}")
    return list(callbacks)


class CallbackRunner:
    """The middlewares that call each `Callback`, and the state of those and of middlewares with a `state_dict`."""

    def __init__(self, callbacks: Sequence[Callback | Middleware], run: Run) -> None:
        self.run, self._callbacks = run, [item for item in callbacks if isinstance(item, Callback)]
        self.middlewares = [item for item in callbacks if not isinstance(item, Callback)]
        self._stateful: dict[str, Any] = {}  # by class name, and index among those of that name
        for item in callbacks:
            if isinstance(item, Callback) or hasattr(item, "load_state_dict"):
                name = type(item).__name__
                self._stateful[f"{name}.{sum(key.startswith(f'{name}.') for key in self._stateful)}"] = item
        self._initial_attributes = {
            name: {key: pickle.dumps(value) for key, value in _encode_attributes(item).items()}
            for name, item in self._stateful.items()
            if not hasattr(item, "load_state_dict")
        }
        self.state_dict()  # raises now if a `state_dict` cannot be saved

    def notify(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(self.run, *arguments)

    def notify_update(self, ctx: OnlineRLContext) -> None:
        if ctx.train_output:
            self.notify("on_update", dict(ctx.train_output))

    def notify_episodes(self, ctx: OnlineRLContext) -> None:
        for episode in ctx.episodes or ():
            self.notify("on_episode", episode)

    def state_dict(self) -> State:
        """Attributes that have their initial values are left out, so a resume may pass other constructor arguments."""
        states: State = {}
        for name, item in self._stateful.items():
            if (initial := self._initial_attributes.get(name)) is None:
                states[name] = {"state_dict": encode_value(item.state_dict(), f"{type(item).__name__}.state_dict()")}
                continue
            attributes = _encode_attributes(item)
            changed = {key: value for key, value in attributes.items() if pickle.dumps(value) != initial.get(key)}
            states[name] = {"attributes": changed, "unsaved": sorted(vars(item).keys() - attributes.keys())}
        return {"states": states, "logged": self.run.logged_means.state_dict(), "is_stopped": self.run.is_stopped}

    def load_state_dict(self, state: State) -> None:
        states = state["states"]
        if missing := [name.partition(".")[0] for name in states if name not in self._stateful]:
            logger.warning(
                "The run had the callbacks %s, and resumes without them and their state.", ", ".join(missing)
            )
        for name in filter(states.__contains__, self._stateful):
            item, saved = self._stateful[name], states[name]
            if "state_dict" in saved and name not in self._initial_attributes:
                item.load_state_dict(decode_value(saved["state_dict"]))
            vars(item).update({key: decode_value(value) for key, value in saved.get("attributes", {}).items()})
            if unsaved := saved.get("unsaved"):
                logger.warning(
                    "The attributes %s of %s are not plain data, and were not restored. "
                    "To choose what is saved, define state_dict() and load_state_dict(state).",
                    ", ".join(unsaved),
                    type(item).__name__,
                )
        self.run.logged_means.load_state_dict(state["logged"])
        self.run.is_stopped = state["is_stopped"] and not missing


def _encode_attributes(callback: object) -> State:
    """Return the attributes that are plain data, in their stored form."""
    attributes = {}
    for name, value in vars(callback).items():
        with contextlib.suppress(UserError):
            attributes[name] = encode_value(value, name)
    return attributes
