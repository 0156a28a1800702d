"""The base class of every algorithm, and the one registry."""

import abc
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import EntryPoints, entry_points
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import torch
from easydict import EasyDict
from pydantic import AfterValidator

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.agent import Decisions as Decisions
from lzero_ext.algorithms.agent import Observations as Observations
from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.engine import Policy
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.errors import ENV_FILE_HINT, UserError
from lzero_ext.spaces.env_spec import EnvSpec
from lzero_ext.utils.config import BaseConfig, PositiveInt, merge
from lzero_ext.utils.memory import check_replay_memory
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import Weights, as_arrays, as_tensors


def _check_device(name: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise ValueError(f"policy.device should be cpu, cuda or cuda:N: got {name!r}")
    return name


Device = Annotated[str, AfterValidator(_check_device)]


class AlgorithmConfig(BaseConfig):
    """The keys under `policy` that the trainer reads."""

    type: str
    """The algorithm."""
    eval_freq: PositiveInt
    """Updates between evaluations. The best checkpoint is kept."""
    num_threads: PositiveInt = 1
    """Threads for torch. The same seed gives the same weights only with the same number."""


class RunSettings(NamedTuple):
    """What an algorithm is told about its run."""

    weight_seed: int = 0
    acting_seed: int | np.random.SeedSequence = 0
    sampling_seed: int | np.random.SeedSequence = 1
    max_env_step: int = 0
    saved_state: State | None = None  # the `state_dict` that will be loaded, if the run is resumed
    max_train_iter: int | None = None
    has_dataset: bool = False  # the replay buffer starts with one
    is_offline: bool = False  # and nothing is collected


@dataclasses.dataclass
class Progress:
    env_steps: int = 0
    episodes: int = 0
    updates: int = 0  # including those that are in progress


@dataclasses.dataclass
class EpisodeStatistics:
    """Of the episodes that collection has finished."""

    returns: list[float] = dataclasses.field(default_factory=list)  # since the last metrics record
    worst_return: float = np.inf
    logged: Mapping[str, float] = dataclasses.field(default_factory=dict)  # what the environment reported of the last


class Collector(Protocol):
    def collect(self) -> list[Transition]:
        """Take a few steps, and report them to the algorithm's `progress` and `record_episode`."""

    def get_wrapper_statistics(self) -> State:
        """Return the statistics of the environments' `NormalizeObservation` wrappers."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Algorithm(Policy, abc.ABC):
    """A DI-engine policy, with what the trainer needs besides. The trainer calls `setup`, and then repeats:

    1. `collect_mode.forward` and `.process_transition` in every environment, and `store`;
    2. while fewer updates are made than are scheduled: `sample_batches`, `prepare_updates` and `run_updates`.

    If its config has `use_second_core`, `run_updates` may run in a forked process while the next data is collected and
    sampled. All that it modifies must then be in shared memory.
    """

    config_class: ClassVar[type[BaseConfig]] = AlgorithmConfig
    defaults: ClassVar[Mapping[str, Any]] = {}  # where they differ from those of `config_class`
    config: ClassVar[dict[str, Any]] = {}  # DI-engine's defaults
    updates_per_block = 1

    spec: EnvSpec  # is stored beside the weights
    replay_buffer: ReplayBuffer | None = None
    observation_keys: Sequence[str] = ("observation",)  # the fields that make up a flattened observation, in order
    _eval_agent: BaseAgent  # `eval_mode` acts with it
    _eval_model: torch.nn.Module  # holds that agent's weights

    def __init__(self, cfg: Mapping[str, Any], model: None = None, enable_field: list[str] | None = None) -> None:
        """The signature is DI-engine's. `cfg` holds the keys under `policy`."""
        self.settings: Any = self.parse_config(cfg)
        self.progress, self.episode_statistics = Progress(), EpisodeStatistics()
        self.extra_metrics: dict[str, float] = {}  # logged beside those of the last update
        self.action_repeat: int = getattr(self.settings, "action_repeat", 1)
        self.uses_learner_process: bool = getattr(self.settings, "use_second_core", False) and (
            self.settings.device == "cpu" and self.settings.num_threads == 1  # CUDA and thread pools fail after a fork
        )
        super().__init__(EasyDict({**Policy.config, **self.settings.model_dump()}), enable_field=[])

    @classmethod
    def get_defaults(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the defaults that go under the user's `values`."""
        return cls.defaults

    @classmethod
    def parse_config(cls, values: Mapping[str, Any]) -> Any:
        return cls.config_class.parse(merge(cls.get_defaults(values), values), prefix="policy.")

    @classmethod
    @abc.abstractmethod
    def create_agent(cls, header: State, weights: Weights) -> BaseAgent:
        """Return the agent of a checkpoint, whose `header` is a dumped `spec`."""

    @abc.abstractmethod
    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        """Build `spec`, the networks and the replay buffer for `env`, or raise `UserError`. `env` is then closed."""

    def get_observation_fields(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the replay buffer's immutable fields for the first obs dict of an episode."""
        return {"observation": obs["observation"].ravel()}

    def create_collector(self, env: GymnasiumEnv, seeds: np.random.SeedSequence) -> Collector | None:
        """Return a collector of its own, which may reopen `env` with `reset`, or None for the trainer's."""
        return None

    def record_episode(self, episode_return: float, logged: Mapping[str, float]) -> None:
        statistics, self.progress.episodes = self.episode_statistics, self.progress.episodes + 1
        statistics.returns.append(episode_return)
        statistics.worst_return, statistics.logged = min(statistics.worst_return, episode_return), logged

    def get_last_frames(self, env_id: int) -> np.ndarray:
        """Return the newest stored stack of flattened observations of one environment, (frames, O)."""
        buffer = self.replay_buffer
        assert buffer is not None
        index = np.array(buffer.last_indices[env_id])
        return np.hstack(
            [buffer.get_stacked(key, index).reshape(buffer.frame_count, -1) for key in self.observation_keys]
        )

    def store(self, transitions: Sequence[Transition]) -> None:
        for transition in transitions:
            assert self.replay_buffer is not None
            self.replay_buffer.add(transition)

    def get_scheduled_update_count(self) -> int:
        """Return the number of updates that the data so far entitles the run to."""
        return int((self.progress.env_steps - self.settings.random_collect_steps) * self.settings.replay_ratio)

    @abc.abstractmethod
    def sample_batches(self, count: int) -> list[Any]:
        """Return the input of `learn_mode.forward` for each of the next `count` updates."""

    def prepare_updates(self, batches: Sequence[Any], previous_output: State | None) -> None:
        """Called before `run_updates(batches)`, while no update runs. `previous_output` is that of its last call."""

    def run_updates(self, batches: Sequence[Any]) -> State:
        """Make one update on each batch. The result's `metrics` are logged."""
        return {"metrics": [self.learn_mode.forward(batch) for batch in batches][-1]}

    def prepare_evaluation(self) -> None:
        """Called before an evaluation or a checkpoint, while no update runs."""

    def _forward_eval(self, data: Observations) -> Decisions:
        return self._eval_agent.forward(data)

    def get_weights(self) -> Weights:
        """Return a copy of the weights that `eval_mode` acts with."""
        return as_arrays(self._eval_model.state_dict())

    def load_weights(self, weights: Weights) -> None:
        """Make `eval_mode` act with `weights`."""
        self._eval_model.load_state_dict(as_tensors(weights))

    @abc.abstractmethod
    def state_dict(self) -> State:
        """Return all that an exact resume needs, but for `progress`, `episode_statistics` and `replay_buffer`."""

    @abc.abstractmethod
    def load_state_dict(self, state: State) -> None: ...

    def create_replay_buffer(
        self,
        run: RunSettings,
        capacity: int,
        immutable: Mapping[str, Field],
        mutable: Mapping[str, Field],
        frame_count: int = 1,
    ) -> ReplayBuffer:
        """A buffer commits memory only as it fills, so a shortage is refused here, and not hours later."""
        row_bytes = sum(field.byte_count for field in (*immutable.values(), *mutable.values()))
        check_replay_memory(
            capacity, run.max_env_step // self.action_repeat, row_bytes + ReplayBuffer.ROW_OVERHEAD_BYTES
        )
        return ReplayBuffer(capacity, immutable, mutable, frame_count)

    def _get_train_sample(self, transitions: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return transitions

    def _init_modes(self) -> None:
        """`setup` builds what DI-engine's three modes need."""

    _init_learn = _init_collect = _init_eval = _init_modes


ALGORITHMS: dict[str, type[Algorithm]] = {}  # by `policy.type`; those of installed packages are loaded on demand


def register_algorithm[Class: type[Algorithm]](name: str) -> Callable[[Class], Class]:
    """Return a class decorator that makes `name` a value of `policy.type`."""

    def register(algorithm: Class) -> Class:
        if name in _get_entry_points().names:
            raise UserError(f"an installed package has the policy type {name!r} already")
        algorithm.parse_config({"type": name})  # refuses a mistake in its defaults
        ALGORITHMS[name] = algorithm
        return algorithm

    return register


def get_algorithm_names(package: str | None = None) -> list[str]:
    """Return all names, or those of the entry points into `package`."""
    if package is not None:
        return [point.name for point in _get_entry_points() if point.module.startswith(package)]
    return sorted({*ALGORITHMS, *_get_entry_points().names})


def get_algorithm(name: object) -> type[Algorithm]:
    names = get_algorithm_names()
    if not isinstance(name, str) or name not in names:
        raise UserError(
            f"policy.type {name!r} is not supported: it should be one of {', '.join(names)}. {ENV_FILE_HINT}"
        )
    return ALGORITHMS[name] if name in ALGORITHMS else _get_entry_points()[name].load()


@functools.cache
def _get_entry_points() -> EntryPoints:
    return entry_points(group="lzero_ext.algorithms")
