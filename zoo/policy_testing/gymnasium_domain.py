"""Any gymnasium environment that repeats from its seed, as a test domain. A state is a seed and the actions since."""

import base64
import collections
import contextlib
import hashlib
import io
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lzero_ext.envs.adapter import EPISODE_SEED_LIMIT
from lzero_ext.envs.checker import require_episode_end
from lzero_ext.envs.registry import get_env_class
from lzero_ext.errors import UserError
from lzero_ext.spaces.validation import is_action_legal
from lzero_ext.utils.serialization import State
from lzero_ext.utils.signals import Watchdog
from zoo.policy_testing.domain import Domain
from zoo.policy_testing.policies import Policy
from zoo.policy_testing.states import ActionLog, EnvState, Outcome, Rollout, find_first_difference, to_tuples

logger = logging.getLogger(__name__)

type FailurePredicate = Callable[[Any, Any, bool, bool, dict[str, Any]], Any]  # takes the result of gymnasium's `step`

PROBE_EPISODE_COUNT, MAX_PROBE_EPISODE_STEPS = 8, 250
MIN_WINDOW_MARGIN, MAX_SAMPLE_COUNT, MAX_SERIES_COUNT = 10, 200, 32
IMAGE_COUNT, IMAGE_SIZE = 20, (400, 300)
NOT_REPEATABLE_MESSAGE = (
    "{} does not repeat from its seed: the same seed and actions gave another episode. Call "
    "super().reset(seed=seed), draw only from self.np_random, and keep no state from one episode to the next"
)


class Probe(NamedTuple):
    """What a few random episodes show of an environment."""

    digests: dict[int, str]  # of each episode, by seed
    observation_std: np.ndarray  # (O,)
    mean_length: float


class GymnasiumDomain(Domain):
    """Its actions are the trainer's: an index, or a vector in [-1, 1]."""

    max_report_bug_count = 50  # each has images

    def __init__(self, env_config: Mapping[str, Any], is_failure: FailurePredicate, statistics: State) -> None:
        """`statistics` are those of the `NormalizeObservation` wrappers that the policy was trained under."""
        adapter = get_env_class(env_config["type"])
        self._env = env = adapter.create_headless(adapter.create_evaluator_env_cfg(env_config)[0])
        env.set_wrapper_statistics(statistics)
        self._is_failure, self._initial_state = is_failure, env.get_persistent_state()
        self.fps, self.can_render = env.fps, env.can_render
        self._recent_obs = collections.deque[dict[str, Any]](maxlen=1)
        self._seed, self._actions = 0, list[Any]()

    def check_policy(self, policy: Policy) -> None:
        if self._env.actions.agents:
            raise UserError(f"fuzz tests one agent, and {self._env.cfg.gym_id} has several")
        policy.check_env(self._env)
        self._recent_obs = collections.deque(maxlen=(policy.frame_count - 1) * policy.action_repeat + 1)

    def reset(self, seed: int) -> None:
        self._seed, self._actions = seed % EPISODE_SEED_LIMIT, []
        self._env.set_persistent_state(self._initial_state)
        self._env.seed(self._seed, dynamic_seed=False)
        self._recent_obs.clear()
        self._recent_obs.append(self._env.reset())

    def step(self, action: Any) -> Outcome | None:
        actions = self._env.actions
        obs, _, done, _ = self._env.step(action if actions.is_discrete else np.reshape(action, actions.vector_shape))
        self._recent_obs.append(obs)
        self._actions.append(action)
        observation, reward, terminated, truncated, info = self._env.raw_output
        if self._is_failure(observation, reward, bool(terminated), bool(truncated or (done and not terminated)), info):
            return Outcome.FAILED
        return Outcome.WON if terminated else Outcome.TIMED_OUT if done else None

    def get_observation(self) -> np.ndarray:
        return self._recent_obs[-1]["observation"].ravel().astype(np.float32)

    def sample_action(self, rng: np.random.Generator) -> Any:
        action = self._env.actions.random(rng, self._recent_obs[-1]["action_mask"])
        return action if self._env.actions.is_discrete else action.ravel()

    def generate_actions(self, policy: Policy, rng: np.random.Generator | None = None) -> Iterator[Any]:
        policy.reset()
        while True:
            self._recent_obs[-1]["state"] = self._env.gym_env  # the alphazero types search it
            action = policy.select_action(self._env.actions, self._recent_obs, rng)
            for _ in range(policy.action_repeat):
                yield action
                if not is_action_legal(action, self._recent_obs[-1]["action_mask"]):
                    break

    def save(self) -> EnvState:
        return EnvState(ActionLog(self._seed, to_tuples(self._actions)), None)

    def restore(self, state: EnvState) -> None:
        self.reset(state.world.seed)
        if any(map(self.step, state.world.actions)):
            raise UserError(NOT_REPEATABLE_MESSAGE.format(self._env.cfg.gym_id))

    def parse_state(self, value: Sequence[Any]) -> EnvState:
        return EnvState(ActionLog.parse(value[0]), None)

    def render(self) -> np.ndarray:
        assert self._env.gym_env is not None
        render_mode = (simulator := self._env.gym_env.unwrapped).render_mode
        frame = self._env.render()
        if simulator.render_mode != render_mode:  # a step may depend on it, as the lander's does
            simulator.render_mode = render_mode
        return frame

    def close(self) -> None:
        self._env.close()

    def run_probe_episodes(self, seeds: Sequence[int]) -> Probe:
        digests, count = {}, 0
        total, square_total = np.zeros((2, math.prod(self._env.observations.encoded_shape)))
        require_episode_end(self._env, 0)
        with Watchdog(self._env.cfg.step_timeout) as watchdog:
            for seed in seeds:
                rng, digest, players = np.random.default_rng(seed), hashlib.sha256(), set()
                self.reset(seed)
                for _ in range(MAX_PROBE_EPISODE_STEPS):
                    watchdog.feed()
                    observation = self.get_observation().astype(float)
                    total, square_total, count = total + observation, square_total + observation**2, count + 1
                    players.add(self._recent_obs[-1]["to_play"])
                    outcome = self.step(self.sample_action(rng))
                    digest.update(observation.tobytes() + repr((self._env.raw_output[1], outcome)).encode())
                    if outcome:
                        break
                if len(players) > 1:
                    raise UserError(f"fuzz tests one agent, and {self._env.cfg.gym_id} has players who take turns")
                digest.update(self.get_observation().tobytes())
                digests[seed] = digest.hexdigest()
        return Probe(digests, np.sqrt(np.maximum(square_total / count - (total / count) ** 2, 0)), count / len(seeds))

    def create_scenes(self, rollouts: Sequence[Rollout]) -> list[dict[str, Any]]:
        """The scenes cover the steps from the first different action to the failure, with a margin on each side."""
        failure_step = len(rollouts[0].actions)
        branch_step = find_first_difference(rollouts[0].actions, rollouts[-1].actions)
        margin = max(MIN_WINDOW_MARGIN, (failure_step - branch_step) // 2)
        window = range(max(0, branch_step - margin), failure_step + margin + 1)
        sample_steps = {*window[:: math.ceil(len(window) / MAX_SAMPLE_COUNT)], branch_step, failure_step}
        image_steps = {*window[:: math.ceil(len(window) / IMAGE_COUNT)], failure_step}
        scenes = []
        for rollout in rollouts:
            series, images, last_step = collections.defaultdict(list), [], len(rollout.actions)
            for step in self.replay(rollout):
                if step in sample_steps or (step == last_step and step in window):
                    for name, value in self._get_values(rollout, step).items():
                        series[name].append((step, float(f"{value:.4g}") if math.isfinite(value) else None))
                if self.can_render and (step in image_steps or (step == last_step and step in window)):
                    images += [(step, image) for image in self._encode_frame()]
            branch = branch_step if len(rollouts) > 1 else None
            scenes.append({"window": (window[0], window[-1]), "branch": branch, "series": series, "images": images})
        return scenes

    def _get_values(self, rollout: Rollout, step: int) -> dict[str, float]:
        """Return the observation at `step`, the reward that came with it and the action that follows, by name."""
        values = dict(_iter_scalars("observation", self._env.raw_output[0]))
        if step:
            values["reward"] = float(np.ravel(self._env.raw_output[1])[0])
        if step < len(rollout.actions):
            action = np.asarray(rollout.actions[step])
            values |= _iter_scalars("action", self._env.actions.decode(action))
        return values

    def _encode_frame(self) -> list[str]:
        """Return the current frame as a base64 JPEG, in a list that is empty if the environment cannot render."""
        try:
            image = Image.fromarray(self.render().astype(np.uint8))
        except Exception as error:
            logger.warning("The report has no images, since render() failed: %s", error)
            self.can_render = False
            return []
        image.thumbnail(IMAGE_SIZE)
        image.save(file := io.BytesIO(), "jpeg", quality=70)
        return [base64.b64encode(file.getvalue()).decode()]


def _iter_scalars(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """Yield the first `MAX_SERIES_COUNT` numbers of each array in `value`, by their subscripts. Images are skipped."""
    if isinstance(value, Mapping | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _iter_scalars(f"{name}[{key!r}]", item)
    elif (array := np.asarray(value)).dtype.kind in "biuf" and (array.ndim < 2 or array.size <= MAX_SERIES_COUNT):
        for index in list(np.ndindex(array.shape))[:MAX_SERIES_COUNT]:
            yield name + str(list(index)) * bool(index), float(array[index])


def probe_domain(create_domain: Callable[[], GymnasiumDomain], env_id: str, policy: Policy) -> Probe:
    """Raise `UserError` unless random episodes repeat in another instance and order."""
    results, seeds = [], range(PROBE_EPISODE_COUNT)
    for order in (seeds, seeds[::-1]):
        with contextlib.closing(create_domain()) as domain:
            domain.check_policy(policy)
            results.append(domain.run_probe_episodes(order))
    if results[0].digests != results[1].digests:
        raise UserError(NOT_REPEATABLE_MESSAGE.format(env_id))
    return results[0]
