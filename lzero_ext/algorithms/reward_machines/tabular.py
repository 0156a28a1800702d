"""QL, CRM and HRM on tables. They step one environment, and learn at each of its steps."""

import random
from typing import Any, NoReturn

import numpy as np

from lzero_ext.algorithms.base import Collector, RunSettings
from lzero_ext.algorithms.reward_machines.agent import MachineAgent, MachineSpec
from lzero_ext.algorithms.reward_machines.base import ActiveOption, RewardMachineAlgorithm
from lzero_ext.algorithms.reward_machines.config import TabularConfig
from lzero_ext.data.replay_buffer import Transition
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.counterfactuals import get_machines
from lzero_ext.envs.vector import Episode
from lzero_ext.errors import RunError, UserError
from lzero_ext.spaces.observations import TERMINAL_RM_STATE
from lzero_ext.utils.jit import jit
from lzero_ext.utils.serialization import State
from lzero_ext.utils.signals import Watchdog
from lzero_ext.utils.tensors import Weights

STEPS_PER_COLLECT = 500  # and then the rest of an episode, so that none is in progress at a checkpoint


@jit
def select_epsilon_greedy(values: np.ndarray, epsilon: float, explore: float, pick: float) -> int:
    """Ties are broken evenly. The last two are uniform draws from [0, 1)."""
    if explore < epsilon:
        return int(pick * len(values))
    best = np.flatnonzero(values == values.max())
    return best[int(pick * len(best))]


@jit
def update_q_values(
    values: np.ndarray,
    row: int,
    action: int,
    next_row: int,
    context_mask: np.ndarray,
    next_contexts: np.ndarray,
    reward: np.ndarray,
    gamma: float,
    rate: float,
) -> None:
    """One step of Q-learning in each context of `context_mask`, in order."""
    for context in range(len(context_mask)):
        if context_mask[context]:
            next_context = next_contexts[context]
            next_value = 0.0 if next_context == TERMINAL_RM_STATE else values[next_row, next_context].max()
            values[row, context, action] += rate * (reward[context] + gamma * next_value - values[row, context, action])


class Table:
    """Action and option values, with a row for each inner observation that has occurred."""

    def __init__(self, spec: MachineSpec, initial_value: float = 0.0) -> None:
        self._spec, self._initial_value = spec, initial_value
        self.rows: dict[bytes, int] = {}
        self.actions = np.empty((0, spec.contexts, spec.actions.size))
        self.options = np.empty((0, len(spec.option_sources)))
        indices = {state: np.flatnonzero(np.equal(spec.option_sources, state)) for state in set(spec.option_sources)}
        self.valid_options = {state: slice(adjacent[0], adjacent[-1] + 1) for state, adjacent in indices.items()}

    def get_row(self, features: np.ndarray) -> int:
        """Return the row of `features`, which is added if it is new."""
        if (row := self.rows.setdefault(features.tobytes(), len(self.rows))) == len(self.actions):
            self.actions, self.options = (
                np.concatenate([table, np.full((row + 1, *table.shape[1:]), self._initial_value)])
                for table in (self.actions, self.options)
            )
        return row

    def get_greedy_action(self, features: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        """The first action, where the observation is new."""
        rows = zip(self._find_rows(features), contexts, strict=True)
        return np.array([0 if row is None else self.actions[row, context].argmax() for row, context in rows])

    def get_greedy_option(self, features: np.ndarray, states: np.ndarray) -> np.ndarray:
        rows = zip(self._find_rows(features), map(self.valid_options.__getitem__, states), strict=True)
        options = [valid.start + (0 if row is None else self.options[row, valid].argmax()) for row, valid in rows]
        return np.array(options)

    def get_weights(self) -> Weights:
        size, features = len(self.rows), np.frombuffer(b"".join(self.rows), np.float32)
        values = {"action_values": self.actions[:size].copy(), "option_values": self.options[:size].copy()}
        return {"features": features.reshape(size, self._spec.features), **values}

    def load_weights(self, weights: Weights) -> None:
        features, actions, options = weights["features"], weights["action_values"], weights["option_values"]
        rows = {vector.tobytes(): row for row, vector in enumerate(features)}
        if actions.shape != (len(rows), *self.actions.shape[1:]) or options.shape != (len(rows), self.options.shape[1]):
            raise ValueError("its tables do not have the shapes that its header describes")
        self.rows, self.actions, self.options = rows, actions.astype(float), options.astype(float)

    def _find_rows(self, features: np.ndarray) -> list[int | None]:
        return [self.rows.get(vector.tobytes()) for vector in features]


class _EpisodeCollector:
    """A `Collector` with no state, since it runs whole episodes."""

    def __init__(self, learner: "TabularLearner") -> None:
        self._learner, self.episodes = learner, list[Episode]()

    def collect(self) -> list[Transition]:
        learner, self.episodes = self._learner, []
        stop = min(learner.progress.env_steps + STEPS_PER_COLLECT, learner.budget)
        while learner.progress.env_steps < stop:
            self.episodes.append(learner.run_episode())
        return []

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass

    get_wrapper_statistics = state_dict


class TabularLearner(RewardMachineAlgorithm):
    """QL, CRM or HRM for reward machines, on a table"""

    config_class = TabularConfig
    settings: TabularConfig

    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        super().setup(env, run)
        if not env.actions.is_discrete:
            raise UserError(f"{self.settings.type} needs discrete actions: set policy.type=deep_{self.settings.type}")
        self.table = Table(self.spec, self.settings.initial_value)
        self._eval_agent = MachineAgent(self.spec, self.table)
        self.budget = min(run.max_env_step, run.max_train_iter or run.max_env_step)
        self._max_length = env.create_collector_env_cfg(env.cfg.model_dump())[0].max_episode_steps
        self._env, self._watchdog = env, Watchdog(env.cfg.step_timeout)
        self._single_state_masks = np.eye(self.states.size, dtype=bool)
        self._single_state_masks.flags.writeable = False  # like the other masks, or numba would compile twice

    def create_collector(self, env: GymnasiumEnv, seeds: np.random.SeedSequence) -> Collector:
        self._seed = int(seeds.generate_state(1)[0])
        env.seed(self._seed)
        return _EpisodeCollector(self)

    def run_episode(self) -> Episode:
        """Run one episode, or as much of it as the budget allows."""
        with self._watchdog:
            self._env.reset()
            episode = self._learn_from_episode(random.Random(int(self._rng.integers(2**63))))
        self.progress.env_steps = self.progress.updates = self.progress.env_steps + episode.length
        self.record_episode(episode.episode_return, {})
        self.record_scores(episode.episode_return / episode.length)
        return episode

    def _learn_from_episode(self, rng: random.Random) -> Episode:
        """For speed, the steps bypass the adapter."""
        assert self._env.gym_env is not None
        config, table, machines, draw = self.settings, self.table, get_machines(self._env.gym_env), rng.random
        step, decode, feed = self._env.gym_env.step, self._env.actions.decode, self._watchdog.feed
        gamma, rate, epsilon = config.discount_factor, config.learning_rate, config.epsilon
        is_ql = config.scheme == "ql"
        row, reachable, active = table.get_row(machines.features), self.contexts.at_start.rm_state_mask, None
        total, length, max_length, done = 0.0, 0, min(self._max_length, self.budget - self.progress.env_steps), False
        while not done:
            context = state = machines.state
            if self.options:
                if active is None:
                    valid = table.valid_options[state]
                    index = select_epsilon_greedy(table.options[row, valid], epsilon, draw(), draw())
                    active = ActiveOption(valid.start + index, row)
                context = active.option
            action = select_epsilon_greedy(table.actions[row, context], epsilon, draw(), draw())
            _, reward, terminated, truncated, info = step(decode(action))
            feed()
            total, length, next_row = total + float(reward), length + 1, table.get_row(machines.features)
            done = terminated or truncated or length == max_length
            if next_row >= config.max_observations:
                raise RunError(
                    f"there are over policy.max_observations={config.max_observations:,} distinct observations, "
                    f"which a table cannot learn: set policy.type=deep_{config.type}"
                )

            next_contexts, rewards, next_reachable = self.contexts.after[info["rm-signal"]]
            mask = self._single_state_masks[state] if is_ql else reachable
            update_q_values(table.actions, row, action, next_row, mask, next_contexts, rewards, gamma, rate)
            if active:
                active.add_reward(self.states.after[info["rm-signal"]].counterfactual_reward.item(state), gamma)
                if done or machines.state != state:
                    self._update_option_value(active, next_row, machines.state)
                    active = None
            row, reachable = next_row, next_reachable
        return Episode(0, total, length, {**info, "task": machines.current_rm_id})

    def _update_option_value(self, active: ActiveOption, row: int, state: int) -> None:
        values, index = self.table.options, (active.start, active.option)
        next_value = 0.0 if state == TERMINAL_RM_STATE else values[row, self.table.valid_options[state]].max()
        values[index] += self.settings.learning_rate * (active.reward + active.discount * next_value - values[index])

    def get_scheduled_update_count(self) -> int:
        return self.progress.updates

    def sample_batches(self, *_: Any) -> NoReturn:
        raise TypeError("a tabular learner has no batches: it acts and learns in `run_episode`")

    _forward_collect = _forward_learn = _process_transition = sample_batches

    @classmethod
    def create_agent(cls, header: State, weights: Weights) -> MachineAgent:
        table = Table(spec := MachineSpec.model_validate(header))
        table.load_weights(weights)
        return MachineAgent(spec, table)

    def get_weights(self) -> Weights:
        return self.table.get_weights()

    def load_weights(self, weights: Weights) -> None:
        self.table.load_weights(weights)

    def state_dict(self) -> State:
        return {**super().state_dict(), "table": self.get_weights()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._env.seed(self._seed, skip=self.progress.episodes)
        self.load_weights(state["table"])
