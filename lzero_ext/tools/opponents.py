"""The opponents of `eval --opponent`, and the rating that a match against one implies. Shapes: N states, K actions."""

import math
from collections.abc import Sequence

import numpy as np

from lzero_ext.algorithms.agent import Decisions, Observations
from lzero_ext.algorithms.muzero.simulator_nodes import SimulatorNodes
from lzero_ext.envs.simulator import Simulator, SimulatorStep
from lzero_ext.search.candidates import DiscreteCandidates
from lzero_ext.search.policies import SearchConfig, muzero_policy
from lzero_ext.search.tree import RecurrentFnOutput, SelectionParams

MAX_ROLLOUT_STEPS = 1_000
EXPLORATION_WEIGHT = 0.25  # PUCT's, for each legal action at the root, whose prior is uniform
CONFIDENCE_Z = 1.96


class MCTSOpponent:
    """Monte Carlo tree search with a uniform prior, which evaluates each new node by one random rollout."""

    def __init__(self, simulator: Simulator, rollout_count: int, seed: int) -> None:
        self._simulator, self._rollout_count, self._rng = simulator, rollout_count, np.random.default_rng(seed)

    def forward(self, observations: Observations) -> Decisions:
        observations = {i: obs for i, obs in observations.items() if not obs.get("is_waiting")}
        if not (obs_dicts := list(observations.values())):
            return {}
        flat = np.array([obs["observation"].ravel() for obs in obs_dicts])
        root = self._simulator.get_states({"observation": flat}, obs_dicts)
        selection = SelectionParams(pb_c_init=EXPLORATION_WEIGHT * root.action_mask.sum(1).mean())
        model = _RolloutModel(self._simulator, root, self._rollout_count + 1, self._rng)
        output = muzero_policy(model, SearchConfig(self._rollout_count, selection))
        return {i: {"action": action} for i, action in zip(observations, output.action, strict=True)}


class _RolloutModel:
    """A `SearchModel` with no network."""

    def __init__(self, simulator: Simulator, root: SimulatorStep, node_count: int, rng: np.random.Generator) -> None:
        self._simulator, self._rng, self._shape = simulator, rng, root.action_mask.shape
        self._candidates, self.action_count = DiscreteCandidates(root.action_mask), self._shape[1]
        self._nodes = SimulatorNodes(simulator, root, self._candidates, node_count, 1.0, rng)

    def get_root(self) -> tuple[np.ndarray, np.ndarray]:
        return self._nodes.pad_root(self._candidates.get_root_logits(self._sample_logits()), np.zeros(self._shape))

    def expand(self, parents: np.ndarray, actions: np.ndarray, nodes: slice) -> RecurrentFnOutput:
        return self._nodes.expand(parents, actions, nodes, lambda step: (self._sample_logits(), self._roll_out(step)))

    def _sample_logits(self) -> np.ndarray:
        """Return logits (N, K) that are uniform but for noise that breaks ties."""
        return 1e-3 * self._rng.random(self._shape, np.float32)

    def _roll_out(self, step: SimulatorStep) -> np.ndarray:
        """Return the returns (N,) of random moves from each state, for its player to move."""
        players, returns, rows = step.to_play, np.zeros(len(step.state)), np.arange(len(step.state))
        for _ in range(MAX_ROLLOUT_STEPS):
            is_running = ~(step.terminated if step.truncated is None else step.terminated | step.truncated)
            if not len(rows := rows[is_running]):
                break
            mask, signs = step.action_mask[is_running], np.where(step.to_play[is_running] == players[rows], 1, -1)
            counts = mask.sum(1)
            actions = mask.nonzero()[1][counts.cumsum() - 1 - self._rng.integers(counts)]
            step = self._simulator.step(step.state[is_running], actions, self._rng.random(len(rows)))
            returns[rows] += signs * step.reward
        return returns


def estimate_elo(returns: Sequence[float]) -> tuple[float, float, float]:
    """Return the Elo difference that the games' `returns` imply, and Wilson's 95% interval. A draw is half a win."""
    score, weight = float(np.mean(np.sign(returns)) + 1) / 2, CONFIDENCE_Z**2 / len(returns)
    margin = math.sqrt(weight * score * (1 - score) + weight**2 / 4)
    low, high = ((score + weight / 2 + side * margin) / (1 + weight) for side in (-1, 1))
    return _convert_to_elo(score), _convert_to_elo(low), _convert_to_elo(high)


def format_elo(returns: Sequence[float]) -> str:
    return "Elo difference {:+.0f} (95% interval {:+.0f} to {:+.0f})".format(*estimate_elo(returns))


def _convert_to_elo(score: float) -> float:
    if min(score, 1 - score) < 1e-9:
        return math.copysign(math.inf, score - 0.5)
    return 400 * math.log10(score / (1 - score))
