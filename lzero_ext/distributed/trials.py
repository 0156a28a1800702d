"""A sweep's candidates on Ray Tune. Each step of a trial resumes its seeds up to the next rung's budget."""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ray import tune

from lzero_ext.distributed.registries import restore_registries
from lzero_ext.distributed.run_groups import train_silently
from lzero_ext.errors import DivergedError, RunError
from lzero_ext.tools.artifacts import LOCAL_PLUGINS
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.utils.serialization import write_atomic


class Trial(NamedTuple):
    name: str
    runs: list[dict[str, Any]]  # a resolved config for each seed
    registries: bytes


class Rung(NamedTuple):
    """One run's results at the end of a rung, as stored in its rungs.json."""

    eval_return: float | None  # none if it diverged
    env_steps: int
    wall_seconds: float
    solved: bool


def read_rungs(directory: Path) -> list[Rung]:
    path = directory / "rungs.json"
    return [Rung(**fields) for fields in json.loads(path.read_bytes())["rungs"]] if path.exists() else []


def get_objective(results: Sequence[Rung]) -> tuple[float, float]:
    """Return the fraction of solved seeds; and minus the mean steps if that is 1, or else the mean return."""
    if any(result.eval_return is None for result in results):
        return -1.0, 0.0
    solved = float(np.mean([result.solved for result in results]))
    return solved, float(np.mean([-result.env_steps if solved == 1 else result.eval_return or 0 for result in results]))


def get_rung_budget(max_env_step: int, rung: int, rung_count: int) -> int:
    return math.ceil(max_env_step / 2 ** (rung_count - 1 - rung))


def _train_rung(values: dict[str, Any], rung: int, rung_count: int) -> Rung:
    """Resume the run of `values` up to the budget of `rung`. Its schedules remain those of the full budget."""
    directory = RunDirectory(values["exp_name"])
    history = read_rungs(directory.path)
    if rung < len(history) or (history and (history[-1].solved or history[-1].eval_return is None)):
        return history[min(rung, len(history) - 1)]
    budget = get_rung_budget(values["max_env_step"], rung, rung_count)
    try:
        results = train_silently({**values, "max_env_step": budget}, LOCAL_PLUGINS)
        history.append(Rung(*(getattr(results, name) for name in Rung._fields)))
    except DivergedError:
        history.append(Rung(None, budget, 0.0, False))
    record = {"format_version": 1, "rungs": [result._asdict() for result in history]}
    write_atomic(directory.path / "rungs.json", json.dumps(record).encode())
    return history[-1]


class _Trainable(tune.Trainable):
    def setup(self, config: dict[str, Any], trials: Sequence[Trial] = (), rung_count: int = 1) -> None:
        self._trials, self._rung_count = trials, rung_count

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        trial = self._trials[self.config["trial"]]
        restore_registries(trial.registries)
        results = [_train_rung(values, self.iteration, self._rung_count) for values in trial.runs]
        solved, mean_return = get_objective(results)
        score = -1e300 if solved < 0 else 1e300 if solved == 1 else mean_return
        done = self.iteration + 1 == self._rung_count or solved in (-1, 1)
        return {"score": score, "budget": 2**self.iteration, "done": done, "results": json.dumps(results)}


def run_trials(
    trials: Sequence[Trial], rung_count: int, parallel: int | None, on_result: Callable[[Trial, list[Rung]], None]
) -> None:
    """Tune's own records are discarded: the run directories hold all that resuming needs, and no pickle."""

    class ResultCallback(tune.Callback):
        def on_trial_result(self, iteration: int, trials_: Any = None, **kwargs: Any) -> None:  # type: ignore[override]
            results = [Rung(*fields) for fields in json.loads(kwargs["result"]["results"])]
            on_result(trials[kwargs["trial"].config["trial"]], results)

    scheduler = tune.schedulers.ASHAScheduler("budget", "score", "max", max_t=2**rung_count, reduction_factor=2)
    with tempfile.TemporaryDirectory() as storage_path:
        result_grid = tune.Tuner(
            tune.with_parameters(_Trainable, trials=trials, rung_count=rung_count),
            param_space={"trial": tune.grid_search(list(range(len(trials))))},
            tune_config=tune.TuneConfig(scheduler=scheduler, max_concurrent_trials=parallel, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=storage_path,
                verbose=0,
                callbacks=[ResultCallback()],
                failure_config=tune.FailureConfig(max_failures=1),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if result_grid.errors:
        cause = getattr(result_grid.errors[0], "cause", result_grid.errors[0])  # Ray wraps it in a remote traceback
        raise RunError(f"{len(result_grid.errors)} trials failed, and --resume tries them again: {cause!r}")
