"""The models that a search expands nodes with: learned, learned with chance nodes, or a simulator.

Shapes: B roots, W leaves per root in one simulation batch, K candidates per node, N = B * W.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lzero_ext.algorithms.muzero.config import PlannerConfig
from lzero_ext.algorithms.muzero.simulator_nodes import SimulatorNodes
from lzero_ext.envs.simulator import Simulator, SimulatorStep
from lzero_ext.models.layers import one_hot
from lzero_ext.models.world_model import WorldModel
from lzero_ext.search.candidates import Candidates, DiscreteCandidates
from lzero_ext.search.tree import RecurrentFnOutput, SearchModel
from lzero_ext.utils.graphs.backend import GraphFunction

Q_VALUE_CHUNK_SIZE = 8_192  # bounds the memory of Q-values for many actions


class InferenceModel:
    """The world model's inference functions on the graph backend, with their arguments and results as flat sequences.

    The tensors of a state come last among the results. They stay on the model's device; all else is returned as NumPy.
    """

    def __init__(self, model: WorldModel, simulator: Simulator | None) -> None:
        def create(function: Callable[..., Sequence[Tensor]], host_output_count: int) -> GraphFunction:
            return GraphFunction(function, model.device, model.is_builtin, True, host_output_count)

        self.model, self.simulator = model, simulator
        self.get_greedy_action, self.get_q_values = create(self._get_greedy_action, 1), create(self._get_q_values, 1)
        self.initial_inference = create(self._infer_initial, 1 if model.value_function.is_q_function else 2)
        self.recurrent_inference, self.chance_inference = (
            create(self._infer_recurrent, 4),
            create(self._infer_chance, 4),
        )
        self.afterstate_inference = create(self._infer_afterstate, 2)

    def _get_greedy_action(self, *arguments: Tensor) -> Sequence[Tensor]:
        observation = dict(zip(self.model.encoders, arguments, strict=False))
        return [self.model.get_greedy_action(observation, *arguments[len(observation) :])]

    def _infer_initial(self, *observation: Tensor) -> Sequence[Tensor]:
        state, policy, value = self.model.initial_inference(dict(zip(self.model.encoders, observation, strict=True)))
        return (policy, *state) if value is None else (policy, value, *state)

    def _get_q_values(self, latent: Tensor, actions: Tensor | None = None) -> Sequence[Tensor]:
        """Return the values (N, K) of the continuous `actions` (N, K, A), or else of all discrete actions."""
        q_function = self.model.value_function
        if actions is None:
            return [q_function.get_all_q_values(latent)]
        return [q_function(q_function.get_input(latent[:, None].expand(-1, actions.shape[1], -1), actions))]

    def _infer_recurrent(self, action: Tensor, *state: Tensor) -> Sequence[Tensor]:
        next_state, *predictions = self.model.recurrent_inference(state, action)
        return (*predictions, *next_state)

    def _infer_afterstate(self, action: Tensor, latent: Tensor) -> Sequence[Tensor]:
        """Return the log-probabilities of the outcomes, the value and the afterstate."""
        model, afterstate = self.model, self.model.value_function.get_input(latent, action)
        return model.dynamics.chance_head(afterstate).log_softmax(-1), model.value_function(afterstate), afterstate

    def _infer_chance(self, outcome: Tensor, afterstate: Tensor) -> Sequence[Tensor]:
        transition = self.model.dynamics((afterstate,), one_hot(outcome, self.model.dynamics.outcome_count))
        next_state, *predictions = self.model.evaluate_transition(transition)
        return (*predictions, *next_state)


class LearnedTransition:
    """A `SearchModel` that steps the learned dynamics. Each part of a state is stored as (B, nodes, ...)."""

    def __init__(
        self,
        inference: InferenceModel,
        candidates: Candidates,
        observation: Mapping[str, np.ndarray],
        config: PlannerConfig,
        node_count: int,
        obs_dicts: Sequence[Mapping[str, Any]] = (),
        rng: np.random.Generator | None = None,
    ) -> None:
        """`obs_dicts` and `rng` are for a simulator: its root states, and its random outcomes."""
        self._obs_dicts, self._rng, self._node_count = obs_dicts, rng, node_count
        self._inference, self._candidates, self._config = inference, candidates, config
        self._root_policy, *outputs = inference.initial_inference(*observation.values())
        self._root_value = None if inference.model.value_function.is_q_function else outputs.pop(0)
        self._root_latent, self._rows = outputs[0], np.arange(len(outputs[0]))[:, None]
        self._states = [_allocate_nodes(part, node_count) for part in self._get_root_state(outputs, observation)]
        self.action_count = candidates.count

    def get_root(self) -> tuple[np.ndarray, np.ndarray]:
        logits = self._candidates.get_root_logits(self._root_policy)
        if self._root_value is not None:
            return logits, np.broadcast_to(self._root_value[:, None], logits.shape)
        is_discrete = isinstance(self._candidates, DiscreteCandidates)
        inputs = [self._root_latent] if is_discrete else [self._root_latent, self._candidates.get_root_actions()]
        size = max(1, Q_VALUE_CHUNK_SIZE // self.action_count)
        chunks = ([each[start : start + size] for each in inputs] for start in range(0, len(logits), size))
        return logits, np.concatenate([self._inference.get_q_values(*chunk)[0] for chunk in chunks])

    def expand(self, parents: np.ndarray, actions: np.ndarray, nodes: slice) -> RecurrentFnOutput:
        rows, shape = self._rows, parents.shape
        inputs = (self._candidates.get_actions(parents, actions), *[part[rows, parents] for part in self._states])
        outputs = self._inference.recurrent_inference(*[each.reshape(-1, *each.shape[2:]) for each in inputs])
        policy, reward, continuation, value, *state = [each.reshape(*shape, *each.shape[1:]) for each in outputs]
        for stored, part in zip(self._states, state, strict=True):
            stored[:, nodes] = part
        discount = self._config.discount_factor * continuation
        return RecurrentFnOutput(reward, discount, value, self._candidates.get_prior_logits(policy, nodes))

    def _get_root_state(self, latent_state: list[Any], observation: Mapping[str, np.ndarray]) -> Sequence[Any]:
        return latent_state


class StochasticTransition(LearnedTransition):
    """Decision nodes and chance nodes alternate. Each node has room for the actions or the outcomes."""

    def _get_root_state(self, latent_state: list[Any], observation: Mapping[str, np.ndarray]) -> Sequence[Any]:
        """A node's state is its latent or afterstate, whether it is an afterstate, and its value."""
        self._outcome_count = self._inference.model.dynamics.outcome_count
        self._width = max(self._candidates.count, self._outcome_count)
        return latent_state[0], np.zeros(len(self._rows), bool), np.zeros(len(self._rows), np.float32)

    def get_root(self) -> tuple[np.ndarray, np.ndarray]:
        logits, prior_q = super().get_root()
        padding = ((0, 0), (0, self._width - self.action_count))
        return np.pad(logits, padding, constant_values=-np.inf), np.pad(prior_q, padding, mode="edge")

    def expand(self, parents: np.ndarray, actions: np.ndarray, nodes: slice) -> RecurrentFnOutput:
        parent_latent, is_decision, parent_value = (part[self._rows, parents] for part in self._states)
        latent, is_chance, value = (part[:, nodes] for part in self._states)
        is_chance[:] = ~is_decision
        logits = np.full((*parents.shape, self._width), -np.inf, np.float32)
        reward, continuation = np.zeros((2, *parents.shape), np.float32)
        if is_chance.any():  # an afterstate's value includes the reward, which arrives with the outcome
            outputs = self._inference.afterstate_inference(actions[is_chance], parent_latent[is_chance])
            logits[is_chance, : self._outcome_count], value[is_chance], latent[is_chance] = outputs
        if is_decision.any():
            outputs = self._inference.chance_inference(actions[is_decision], parent_latent[is_decision])
            policy, reward[is_decision], continuation[is_decision], value[is_decision], latent[is_decision] = outputs
            logits[is_decision, : self.action_count] = self._candidates.get_prior_logits(policy, nodes)
        discount = np.where(is_chance, 1, self._config.discount_factor * continuation)
        if self._config.use_chance_baseline:  # a control variate: an outcome's first return is its afterstate's value
            reward = np.where(is_chance, 0, parent_value - discount * value)
        return RecurrentFnOutput(reward, discount, value, logits, is_chance)


class SimulatorTransition(LearnedTransition):
    """Steps a `Simulator`, and evaluates the observation of each new state. A value changes sign with the player."""

    def _get_root_state(self, latent_state: list[Any], observation: Mapping[str, np.ndarray]) -> Sequence[Any]:
        assert self._inference.simulator is not None
        self._simulator, discount = self._inference.simulator, self._config.discount_factor
        root = self._simulator.get_states(observation, self._obs_dicts)
        self._nodes = SimulatorNodes(self._simulator, root, self._candidates, self._node_count, discount, self._rng)
        return ()

    def get_root(self) -> tuple[np.ndarray, np.ndarray]:
        return self._nodes.pad_root(*super().get_root())

    def expand(self, parents: np.ndarray, actions: np.ndarray, nodes: slice) -> RecurrentFnOutput:
        return self._nodes.expand(parents, actions, nodes, self._evaluate)

    def _evaluate(self, step: SimulatorStep) -> tuple[np.ndarray, np.ndarray]:
        policy, value, *_ = self._inference.initial_inference(*self._simulator.observe(step.state).values())
        return policy, value


class CachedReturnModel:
    """ReZero's reuse: one action of each root has a known return, so nothing below it is searched."""

    def __init__(self, model: SearchModel, action: np.ndarray, returns: np.ndarray) -> None:
        """`action` (B,) is -1 where no return is known."""
        self._model, self._action, self._returns = model, action[:, None], returns[:, None]
        self.action_count = model.action_count

    def get_root(self) -> tuple[np.ndarray, np.ndarray]:
        logits, prior_q = self._model.get_root()
        return logits, np.where(np.arange(logits.shape[1]) == self._action, self._returns, prior_q)

    def expand(self, parents: np.ndarray, actions: np.ndarray, nodes: slice) -> RecurrentFnOutput:
        leaves = self._model.expand(parents, actions, nodes)
        is_cached = (parents == 0) & (actions == self._action)
        reward = np.where(is_cached, self._returns, leaves.reward)
        return leaves._replace(reward=reward, discount=leaves.discount * ~is_cached)


def _allocate_nodes(root: Any, node_count: int) -> Any:
    """Return storage (B, node_count, ...) whose first node is `root` (B, ...), an array or a tensor on any device."""
    shape = (len(root), node_count, *root.shape[1:])
    nodes = root.new_empty(shape) if isinstance(root, Tensor) else np.empty(shape, root.dtype)
    nodes[:, 0] = root
    return nodes
