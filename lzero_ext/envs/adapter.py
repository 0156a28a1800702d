"""The adapter from gymnasium to DI-engine's environment contract."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, flatten_space
from numpy.typing import ArrayLike

from lzero_ext.engine import ENV_REGISTRY, BaseEnvTimestep, gym_spaces
from lzero_ext.envs import wrappers
from lzero_ext.envs.arguments import apply_wrappers, get_wrapper_names
from lzero_ext.envs.configurable import ConfigurableEnv
from lzero_ext.envs.counterfactuals import get_rm_state_count
from lzero_ext.envs.factory import (
    close_gym_env,
    explain_rejected_kwargs,
    get_gym_spec,
    make_gym_env,
    make_vector_env,
    redirect_mujoco_warnings,
    renders_on_demand,
    renew_box2d_world,
    reuses_box2d_world,
)
from lzero_ext.envs.game import TurnBasedEnv
from lzero_ext.envs.masks import find_mask_method, parse_mask, read_mask
from lzero_ext.envs.method_calls import MethodCall, MethodCallLog
from lzero_ext.envs.multi_agent import sample_vector_action
from lzero_ext.envs.recording import GIF_FPS, RecordingMixin
from lzero_ext.envs.simulator import Simulator
from lzero_ext.envs.sub_envs import SubEnv
from lzero_ext.envs.wrappers import (
    DEFAULT_WRAPPERS,
    extend_time_limits,
    get_effective_action_space,
    get_layers,
    insert_return_recorder,
)
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.spaces.observations import ObservationSpec, get_observation_fields
from lzero_ext.spaces.validation import (
    check_uint8_values,
    is_action_legal,
    validate_action_index,
    validate_array,
    validate_reward,
)
from lzero_ext.utils.config import merge
from lzero_ext.utils.processes import enable_script_pickling
from lzero_ext.utils.serialization import State

EPISODE_SEED_LIMIT = 2**31  # fits np.random.seed, and a C int
FORKABLE_MODULES = tuple(f"gymnasium.envs.{family}." for family in ("box2d", "classic_control", "mujoco", "toy_text"))
FORKABLE_MODULES += ("ale_py.",)


@ENV_REGISTRY.register("gymnasium")
class GymnasiumEnv(RecordingMixin, ConfigurableEnv):
    """A gymnasium environment as a DI-engine `BaseEnv`.

    The wrapped environment may provide an action mask (see `lzero_ext.envs.masks`), and these keys in `info`:
    `to_play`; `chance`; `played_action`, if it replaced the action; `counterfactuals`, if it has reward machines; and
    `terminal_for_bootstrap`, which stops value bootstrapping although the episode continues.
    If it has the attribute `task_count`, it receives the task index of each episode as `options["task"]`.
    """

    # Whether `_build` passes on `cfg.kwargs`. A subclass with its own `_build` must set this again.
    accepts_kwargs: ClassVar[bool] = True
    # For environments whose `reset` does not clear all state.
    rebuild_each_episode = False
    # Keys of the gymnasium env's `info` that are copied into the obs dict.
    extra_obs_keys: ClassVar[tuple[str, ...]] = ("chance",)

    # Keys of an episode's last `info` to log, mapped to their metric names.
    logged: ClassVar[Mapping[str, str]] = {}

    raw_output: tuple[Any, ...] = ()  # what the gymnasium env's last `reset` or `step` returned
    chance_outcome_count = 0  # how many values `chance` takes, if that is known
    # Only board games set these.
    simulator: Simulator | None = None
    game: dict[str, Any] | None = None  # the config keys that recreate its `Simulator`
    opponent: str | None = None  # the opponent in evaluation

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_build" in vars(cls) and "accepts_kwargs" not in vars(cls):
            cls.accepts_kwargs = False

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(cfg)
        if not self.accepts_kwargs and (self.cfg.kwargs or self.cfg.eval_kwargs):
            raise UserError(f"env.type={self.cfg.type} takes no env.kwargs or env.eval_kwargs: --help lists its keys")
        self._in_episode, self._method_calls = False, MethodCallLog()
        self._gym_env: gymnasium.Env | None = None
        try:
            self._read_spaces(self._open_gym_env())
        except BaseException:
            self.close()
            raise
        self._seed: int | None = None
        self._episode_seeds: np.random.Generator | None = None
        self._uses_63_bit_seed = False
        self._action_rng = np.random.default_rng()
        self._episode_count = self._timestep = self._first_task = self._task_offset = 0
        self._return = 0.0
        self._state_before_reset: State = {}

    def _open_gym_env(self) -> gymnasium.Env:
        enable_script_pickling()
        with redirect_mujoco_warnings(), explain_rejected_kwargs(self.cfg.gym_id, self.cfg.kwargs):
            self._gym_env = gym_env = self._wrap_sub_env(self.cfg.sub_env) if self.cfg.sub_env else self._build()
        if self.cfg.max_episode_steps and not self.cfg.keep_time_limit:
            extend_time_limits(gym_env, self.cfg.max_episode_steps)
        observes_frames = "AddRenderObservation" in get_wrapper_names(self.cfg.wrappers)
        self._renders_on_demand = renders_on_demand(gym_env) and not observes_frames
        self._gym_env = gym_env = apply_wrappers(gym_env, self.cfg.wrappers)
        self._return_recorder = insert_return_recorder(gym_env)
        self._stateful_layers = wrappers.get_stateful_layers(gym_env)
        self.mask_method = find_mask_method(gym_env)
        self._reuses_box2d_world = reuses_box2d_world(gym_env)
        self._is_new = True  # not yet reset, and no state loaded
        return gym_env

    def _read_spaces(self, gym_env: gymnasium.Env) -> None:
        for name in ("observation_space", "action_space"):
            if not isinstance(getattr(gym_env, name, None), gymnasium.Space):
                raise UserError(f"{self.cfg.gym_id} needs an {name}: set it to a space from gymnasium.spaces")
        self.observations = ObservationSpec.of(gym_env.observation_space)
        self.actions = ActionSpec.of(
            get_effective_action_space(gym_env), self.cfg.grid_levels, self.cfg.factored_actions
        )
        if self.cfg.continuous and self.actions.whole:
            raise UserError(f"env.continuous is true, but {self.cfg.gym_id} has discrete actions")
        box_space: Any = gym_env.observation_space
        box_space = box_space if isinstance(box_space, Box) else flatten_space(box_space)
        self.is_uint8 = box_space.dtype == np.uint8  # the replay buffer can then store bytes
        shape, needs_float64 = self.observations.encoded_shape, self.observations.needs_float64
        self.observation_dtype = np.dtype(np.uint8 if self.is_uint8 else np.float64 if needs_float64 else np.float32)
        self.observation_fields = get_observation_fields(
            gym_env.observation_space, getattr(self.cfg, "channel_last", None)
        )
        self._output_dtype: Any = np.float64 if needs_float64 and self.cfg.keep_float64 else np.float32
        with np.errstate(over="ignore"):  # a float64 bound may be beyond the range of float32
            low, high = (bound.astype(self._output_dtype).reshape(shape) for bound in (box_space.low, box_space.high))
        self.observation_space = Box(low, high, dtype=self._output_dtype)
        self.action_space: Any = (
            Discrete(self.actions.size) if self.actions.is_discrete else copy.deepcopy(gym_env.action_space)
        )
        self._returns_array = self.cfg.observation_format == "array"
        if self._returns_array and self.actions.is_discrete:  # DI-engine's random policy recognizes only gym's class
            self.action_space = gym_spaces.Discrete(self.actions.size)
        self._takes_vectors = self.cfg.act_scale  # the trainer's, and not the environment's own actions
        is_plain = isinstance(self.action_space, Box) and not (self.actions.whole or self.actions.factors)
        is_scaled = self._returns_array and self.cfg.act_scale  # DI-engine's random policy stores its samples
        if not (self.actions.is_discrete or self.actions.agents) and (is_scaled or not is_plain):
            self.action_space, self._takes_vectors = Box(-1, 1, self.actions.vector_shape), True
        self._mask = self._full_mask = np.ones(self.actions.size, np.int8) if self.actions.mask_size else None
        floor = self.cfg.reward_floor if self.cfg.rew_clip else -np.inf
        self.reward_space = Box(floor, np.inf, (1,), np.float32)
        self.fps: float = (gym_env.metadata or {}).get("render_fps") or GIF_FPS
        self.is_vectorized = isinstance(gym_env.unwrapped, SubEnv)
        self.is_turn_based = isinstance(gym_env.unwrapped, TurnBasedEnv)
        self.can_render = gym_env.render_mode == "rgb_array"
        self.rm_state_count = get_rm_state_count(gym_env)
        self._task_count = gym_env.get_wrapper_attr("task_count") if gym_env.has_wrapper_attr("task_count") else 0
        self._configure_recording()

    @classmethod
    def with_defaults(cls, cfg: Mapping[str, Any]) -> dict[str, Any]:
        """If the class overrides `_build`, `env_id` defaults to the class name."""
        default_id = {} if cls._build is GymnasiumEnv._build else {"env_id": cls.__name__.removesuffix("Env")}
        return merge(default_id, super().with_defaults(cfg))

    def seed(self, seed: int, dynamic_seed: bool = True, skip: int = 0) -> None:
        """From the next `reset`, draw each episode's seed from `seed`; or, if not dynamic, start each from `seed`.

        The first `skip` draws are discarded.
        """
        self._seed, self._task_offset = int(seed), skip
        episodes, actions = np.random.SeedSequence(self._seed).spawn(2)
        self._action_rng = np.random.default_rng(actions)
        self._episode_seeds = np.random.Generator(np.random.PCG64(episodes).advance(skip)) if dynamic_seed else None
        self.action_space.seed(self._seed)

    def migrate_episode_seed(self) -> None:
        """Use all 63 bits of the next episode's seed, as runs of formats 2 and 3 did."""
        self._uses_63_bit_seed = True

    def get_wrapper_statistics(self) -> State:
        """Return the statistics of the gymnasium env's `NormalizeObservation` wrappers; empty if it has none."""
        return wrappers.get_wrapper_statistics(self._gym_env or self._open_gym_env())

    def set_wrapper_statistics(self, statistics: State) -> None:
        """Load the result of `get_wrapper_statistics` and freeze it, for evaluation."""
        wrappers.set_wrapper_statistics(self._gym_env or self._open_gym_env(), statistics)

    def get_persistent_state(self) -> State:
        """Return what the gymnasium env keeps between episodes. In an episode, it is the state before that reset."""
        if self._in_episode:
            return self._state_before_reset | self._method_calls.state_dict()
        layers = self._stateful_layers
        if self._is_new:  # a user's state_dict may read attributes that only reset defines
            layers = {name: layer for name, layer in layers.items() if not hasattr(layer, "state_dict")}
        return wrappers.get_env_state(layers) | self._method_calls.state_dict()

    def set_persistent_state(self, state: State) -> None:
        """End any episode in progress, and load the result of `get_persistent_state`."""
        self._end_episode()
        self._method_calls.load_state_dict(state)
        self._repeat_method_calls()
        wrappers.set_env_state(self._stateful_layers, state)
        self._is_new &= not any("state_dict" in layer_state for layer_state in state.values())

    def call_method(self, call: MethodCall) -> Any:
        """Call a method of the gymnasium env. The call is repeated on an instance that replaces it, as on resume."""
        if self.is_vectorized:
            raise UserError(f"a callback called {call.name}, and cannot call the methods of a vector environment")
        timestep = self._timestep if self._in_episode else None
        return self._method_calls.invoke(call, self._gym_env or self._open_gym_env(), timestep)

    def _repeat_method_calls(self) -> None:
        if self._method_calls.before_episode:
            gym_env = self._gym_env or self._open_gym_env()
            if self._is_new:  # a method may read attributes that only reset defines
                gym_env.reset(seed=0)
                if self._reuses_box2d_world:
                    renew_box2d_world(gym_env)
            for call in self._method_calls.before_episode.values():
                call.invoke(gym_env)

    def get_unsaved_layer_names(self) -> list[str]:
        """Return the names of the user's classes whose state `get_persistent_state` cannot include."""
        return wrappers.get_unsaved_layer_names(self._gym_env or self._open_gym_env())

    def set_first_task(self, task: int) -> None:
        """Set the first task index, so that parallel environments run different tasks."""
        self._first_task = task

    def reset(self, **options: Any) -> Any:
        """Start an episode with gymnasium's `options`, and return its first observation in `observation_format`."""
        self._end_episode()
        state = self.get_persistent_state() if self._stateful_layers else {}
        if self.rebuild_each_episode and self._episode_count:
            self.close()
        elif self._reuses_box2d_world and self._episode_count and self._gym_env:
            renew_box2d_world(self._gym_env)
        if self._gym_env is None:
            self._gym_env = self._open_gym_env()
            self.set_persistent_state(state | self._method_calls.state_dict())
        if self._renders_on_demand:
            # Until `render` is called: with a render mode, LunarLander accumulates exhaust particles.
            self._gym_env.unwrapped.render_mode = None
        seed, self._state_before_reset, self._is_new = self._draw_episode_seed(), state, False
        task = {"task": (self._first_task + self._task_offset) % self._task_count} if self._task_count else {}
        observation, info = self.raw_output = self._gym_env.reset(seed=seed, options=task | options or None)
        self._in_episode, self._timestep, self._return = True, 0, 0.0
        if self._return_recorder:
            self._return_recorder.episode_return = 0.0
        self._episode_count, self._task_offset = self._episode_count + 1, self._task_offset + 1
        self._start_recording()
        obs = self._format_observation(observation, info, may_be_done=bool(options))
        self._method_calls.invoke_scheduled(self._gym_env, 0)
        return obs

    def step(self, action: ArrayLike) -> BaseEnvTimestep:
        """Take one step. An episode's last `info` has `eval_episode_return` and `TimeLimit.truncated`."""
        if self._gym_env is None or not self._in_episode:
            raise RuntimeError("no episode is in progress: call reset() before step()")
        return self.apply_action(self.decode_action(action))

    def apply_action(self, env_action: Any) -> BaseEnvTimestep:
        """The part of `step` after `decode_action`."""
        assert self._gym_env is not None
        observation, raw_reward, terminated, truncated, info = self.raw_output = self._gym_env.step(env_action)
        self._timestep += 1
        self._record_frame()

        reward = validate_reward(raw_reward)
        self._return += reward.item()
        done = bool(terminated or truncated or self._timestep == self.cfg.max_episode_steps)
        if done:
            if self._return_recorder:
                self._return = self._return_recorder.episode_return
            info = {
                **info,
                "eval_episode_return": self._get_episode_return(info),
                "TimeLimit.truncated": not terminated,
            }
            if self.logged:
                info["logged"] = {name: info[key] for key, name in self.logged.items() if key in info}
            self._end_episode(finished=True)
        if self.rm_state_count and self.cfg.rew_clip:
            step = info["counterfactuals"]
            info = {
                **info,
                "counterfactuals": step._replace(
                    counterfactual_reward=np.maximum(step.counterfactual_reward, self.cfg.reward_floor)
                ),
            }
        clipped_reward = reward.astype(np.float32)
        if self.cfg.rew_clip:
            clipped_reward = np.maximum(clipped_reward, self.reward_space.low)  # np.maximum keeps a NaN
        obs = self._format_observation(observation, info, may_be_done=done, terminated=terminated)
        if self._method_calls.scheduled:
            self._method_calls.invoke_scheduled(self._gym_env, self._timestep)
        return BaseEnvTimestep(obs, clipped_reward, done, info)

    def decode_action(self, action: ArrayLike) -> Any:
        """Validate an argument of `step`, and return the gymnasium env's action."""
        if self._mask is not None and self.actions.is_discrete:
            return self.actions.decode(validate_action_index(action, self._mask))
        dtype = np.float32 if self._takes_vectors else np.dtype(self.actions.dtype)
        array = validate_array(action, self.actions.vector_shape, "an action", dtype)
        if not is_action_legal(array, self._mask):
            raise ValueError(f"{self.actions.decode(array)!r} is not a legal action under {self._mask}")
        return self.actions.decode(array) if self._takes_vectors else array

    def close(self) -> None:
        self._end_episode()
        if self._gym_env is not None:
            close_gym_env(self._gym_env)
            self._gym_env = None

    def random_action(self) -> np.ndarray:
        if self.actions.factors:
            return self.actions.random(self._action_rng, self._mask)
        if self._mask is not None:
            return self._action_rng.choice(np.flatnonzero(self._mask), size=1)
        action = sample_vector_action(self._gym_env, self.actions, self._action_rng)
        return action if self._takes_vectors else self.actions.decode(action)

    def create_vector_env(self, size: int) -> gymnasium.vector.VectorEnv:
        """Return a vector env for `env.manager.type=vector`, of `size` sub-environments unless its size is fixed."""
        if type(self)._build is not GymnasiumEnv._build:
            raise UserError(f"env.type={self.cfg.type} has no native vector environment: set env.manager.type=base")
        return make_vector_env(self.cfg.gym_id, size, self._get_make_arguments())

    def require_same_spaces(self, other: "GymnasiumEnv", cause: str) -> None:
        """`cause` names the keys in which the config of `other` differs."""
        for name in ("observations", "actions"):
            spec, other_spec = getattr(self, name), getattr(other, name)
            if spec.model_dump() != other_spec.model_dump():
                raise UserError(f"{cause} must not change the {name}: got {other_spec.summary} for {spec.summary}")

    @property
    def gym_env(self) -> gymnasium.Env | None:
        """The wrapped gymnasium environment; None after `close`."""
        return self._gym_env

    @property
    def can_be_forked(self) -> bool:
        """Whether a forked copy is known to behave identically, and to share no file, window or connection."""
        if self._gym_env is None or self._stateful_layers:
            return False
        *layers, unwrapped = get_layers(self._gym_env)
        has_user_wrappers = self.cfg.type == "gymnasium" and not set(map(type, layers)) <= set(DEFAULT_WRAPPERS)
        return type(unwrapped).__module__.startswith(FORKABLE_MODULES) and not has_user_wrappers

    @property
    def legal_actions(self) -> np.ndarray | None:
        """None for continuous and factored actions, which cannot be listed."""
        return None if self._mask is None or self.actions.factors else np.flatnonzero(self._mask)

    @property
    def observation_range(self) -> np.ndarray:
        """The difference (O,) between the upper and lower bounds of the flattened observation."""
        return np.subtract(self.observation_space.high, self.observation_space.low, dtype=np.float64).ravel()

    @property
    def has_no_preset(self) -> bool:
        """Whether defaults may be inferred from the wrapped environment."""
        return self.cfg.type == "gymnasium"

    @property
    def channel_last(self) -> bool:
        """Whether an image's channels are its last axis."""
        shape = self.observations.encoded_shape
        return getattr(self.cfg, "channel_last", len(shape) == 3 and shape[2] <= 4 < shape[0])

    def render(self, render_mode: str = "rgb_array") -> np.ndarray:
        """Return the current state as an RGB frame (H, W, 3)."""
        if self._gym_env is None:
            raise RuntimeError("the environment is closed: call reset() before render()")
        if self._renders_on_demand:
            self._gym_env.unwrapped.render_mode = "rgb_array"
        frame = np.asarray(self._gym_env.render())
        if frame.ndim != 3 or frame.shape[2] != 3 or frame.dtype.kind not in "iu":
            raise ValueError(f"render() should return uint8 of shape (H, W, 3): got {frame.dtype} {frame.shape}")
        return frame

    def __repr__(self) -> str:
        return f"LightZero {type(self).__name__.removesuffix('Env')} Env"

    __str__ = __repr__

    def _build(self) -> gymnasium.Env:
        return make_gym_env(self.cfg.gym_id, **self._get_make_arguments())

    def _wrap_sub_env(self, sub_env: gymnasium.Env) -> gymnasium.Env:
        """Return the equivalent of `_build` on one sub-environment of `create_vector_env`."""
        return sub_env

    def _get_make_arguments(self) -> dict[str, Any]:
        """A vector env applies its registered time limit itself, where `extend_time_limits` cannot reach it."""
        cfg = self.cfg
        replaces_limit = (
            cfg.max_episode_steps and not cfg.keep_time_limit and get_gym_spec(cfg.gym_id).max_episode_steps
        )
        return {**cfg.kwargs, **({"max_episode_steps": cfg.max_episode_steps} if replaces_limit else {})}

    def _draw_episode_seed(self) -> int | None:
        """An evaluator's seeds are odd and all others are even, so no evaluation repeats a training episode."""
        if self._episode_seeds is None:
            return self._seed
        seed = int(self._episode_seeds.integers(2**63))  # consumes exactly one draw, as `skip` assumes
        uses_63_bits, self._uses_63_bit_seed = self._uses_63_bit_seed, False
        return seed if uses_63_bits else 2 * seed % EPISODE_SEED_LIMIT + self.cfg.is_evaluator

    def _format_observation(
        self, observation: Any, info: Mapping[str, Any], may_be_done: bool, terminated: bool = False
    ) -> Any:
        if self._mask is not None:
            if (mask := read_mask(observation, info, self.mask_method, terminated)) is None:
                self._mask = self._full_mask
            else:
                self._mask, mask_format = parse_mask(mask, self.actions, may_be_done)
                if self.actions.mask_format is None:
                    self.actions.mask_format = mask_format
        spec, dtype = self.observations, self._output_dtype  # the caller checks that a plain array is finite
        is_plain_array = (
            spec.kind == "array" and isinstance(observation, np.ndarray) and observation.shape == spec.shape
        )
        encoded = observation.astype(dtype) if is_plain_array else spec.encode(observation, dtype=dtype)
        if self.is_uint8 and not (is_plain_array and observation.dtype == np.uint8):
            check_uint8_values(encoded, f"{self.cfg.gym_id}: step {self._timestep} of an episode")
        if self._returns_array:
            return encoded
        return {
            "observation": encoded,
            "action_mask": None if self._mask is None else self._mask.copy(),
            "to_play": int(info.get("to_play", -1)),
            "timestep": self._timestep,
            **({"state": self._gym_env} if self.cfg.shares_state else {}),
            **{key: info[key] for key in self.extra_obs_keys if key in info},
        }

    def _get_episode_return(self, last_info: Mapping[str, Any]) -> float:
        """Return the `eval_episode_return` of the finished episode."""
        return float(last_info.get("first_player_return", self._return))

    def _end_episode(self, finished: bool = False) -> None:
        self._in_episode = False
        self._method_calls.end_episode()
        if self._gif or self._video:
            self._finish_recording(f"episode_{self._episode_count - 1}_seed{self._seed}", finished, self._timestep)
