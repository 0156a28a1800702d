"""From observations to actions: connects a world model, candidate actions and a search policy.

Shapes: B roots, W leaves per root in one simulation batch, K candidates per node, P numbers in a policy target.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_ext.algorithms.muzero.config import PlannerConfig
from lzero_ext.algorithms.muzero.transitions import CachedReturnModel, InferenceModel, LearnedTransition
from lzero_ext.envs.simulator import Simulator
from lzero_ext.errors import DivergedError
from lzero_ext.models.dynamics import Dynamics
from lzero_ext.models.value import ActionValue, StateValue
from lzero_ext.models.world_model import WorldModel
from lzero_ext.search.candidates import (
    OFFSET_SET_COUNT,
    Candidates,
    DiscreteCandidates,
    FactoredCandidates,
    GaussianCandidates,
    get_offset_table,
)
from lzero_ext.search.policies import PolicyOutput, SearchConfig, SearchPolicy, muzero_policy
from lzero_ext.search.tree import SearchModel, SelectionParams, create_tree, get_principal_variation

NO_DIRICHLET_NOISE = (1.0, 0.0)


class Parts(NamedTuple):
    """What distinguishes the members of the MuZero family. The defaults are MuZero's."""

    search_policy: SearchPolicy = muzero_policy
    uses_dirichlet_noise: bool = True  # on the prior at the root, when exploring
    samples_actions: bool = False  # a node's candidates are samples from its policy, and not all actions
    transition: type[LearnedTransition] = LearnedTransition  # how the search expands a node
    dynamics: type[Dynamics] | None = Dynamics  # None where `transition` steps a simulator
    # The classes for the supported values of `model.value_head`.
    value_functions: Mapping[str, type[StateValue]] = {"state": StateValue, "action": ActionValue}
    uses_off_policy_correction: bool = False  # old data gets shorter returns, which bootstrap from search values


class Roots(NamedTuple):
    observation: Mapping[str, np.ndarray]  # (B, O) for each key
    action_mask: np.ndarray | None = None  # (B, K); None allows all actions
    cached_action: np.ndarray | None = None  # (B,) a discrete action whose return is known, or -1
    cached_return: np.ndarray | None = None  # (B,)
    obs_dicts: Sequence[Mapping[str, Any]] = ()  # a simulator takes the `state` of each, if it needs one

    @property
    def batch_size(self) -> int:
        return len(next(iter(self.observation.values())))


class ExplorationParams(NamedTuple):
    """How a search in training differs from a trained agent's, which is deterministic."""

    rng: np.random.Generator
    std: float  # of continuous candidates
    dirichlet: tuple[float, float] | None = None  # concentration and weight; also makes the root's selection random
    temperature: float = 1.0


class SearchOutput(NamedTuple):
    selected_action: np.ndarray  # (B, ...)
    mean_action: np.ndarray  # (B, ...) the mean of the improved policy; `selected_action` if discrete
    policy_target: np.ndarray  # (B, P)
    value: np.ndarray  # (B,) of the improved policy
    policy_weight: np.ndarray  # (B,) the target's weight in the loss: the range of a Q-function, or else 1


class RootStatistics(NamedTuple):
    """The K valid candidates of one root."""

    actions: np.ndarray  # (K, ...)
    visit_counts: np.ndarray  # (K,)
    policy: np.ndarray  # (K,) the improved policy
    q_values: np.ndarray  # (K,)
    selected_index: int
    prior: np.ndarray  # (K,)
    mean_action: np.ndarray  # as in `SearchOutput`
    principal_variation: list[np.ndarray]  # actions


class Planner:
    def __init__(
        self, model: WorldModel, config: PlannerConfig, parts: Parts, simulator: Simulator | None = None
    ) -> None:
        self.model, self.config, self._parts = model, config, parts
        self._inference = InferenceModel(model, simulator)
        self._has_choices = bool(model.distribution.choice_counts) or not model.distribution.action_shape

    def act(self, roots: Roots) -> np.ndarray:
        """Return a trained agent's actions (B, ...). The same observation always gives the same action."""
        if simulation_count := self.config.eval_simulation_count:
            return self.search(roots, simulation_count).mean_action
        masks = [self._get_action_mask(roots)] if self._has_choices else []
        return self._inference.get_greedy_action(*roots.observation.values(), *masks)[0]

    def sample(self, roots: Roots, rng: np.random.Generator) -> np.ndarray:
        """Return a trained agent's actions (B, ...), drawn from the improved policy or, with no search, the policy."""
        if simulation_count := self.config.eval_simulation_count:
            exploration = ExplorationParams(rng, self.config.eval_sigma, NO_DIRICHLET_NOISE)
            return self.search(roots, simulation_count, exploration).selected_action
        model, mask = self.model, torch.as_tensor(self._get_action_mask(roots)) if self._has_choices else None
        latent = model.encode({key: torch.tensor(each) for key, each in roots.observation.items()})
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        return model.distribution.sample(model.get_policy_output(latent, mask), generator).numpy()

    def search(self, roots: Roots, simulation_count: int, exploration: ExplorationParams | None = None) -> SearchOutput:
        candidates, output = self._run_search(roots, simulation_count, exploration)
        value, policy_weight = (output.action_weights * output.q_values).sum(1), np.ones(roots.batch_size, np.float32)
        check_finite_outputs(value)
        if self.model.value_function.is_q_function:
            prior_q, is_valid = output.tree.prior_q[:, 0], output.tree.prior_logits[:, 0] > -np.inf
            highest = prior_q.max(1, where=is_valid, initial=-np.inf)
            policy_weight = highest - prior_q.min(1, where=is_valid, initial=np.inf)
        return SearchOutput(*candidates.get_selection(output), value, policy_weight)

    def sample_action(self, roots: Roots, exploration: ExplorationParams) -> SearchOutput:
        """Sample from the policy without a search. The result has no weight as a target."""
        candidates, model = self._create_search_model(roots, 0, exploration._replace(dirichlet=None))
        tree = create_tree(model, 0)
        check_finite_outputs(tree.prior_q)
        logits, zeros = tree.prior_logits[:, 0], np.zeros(roots.batch_size, np.float32)
        action = (logits + exploration.temperature * exploration.rng.gumbel(size=logits.shape)).argmax(1)
        output = PolicyOutput(action, np.exp(logits), tree.prior_q[:, 0], tree)
        return SearchOutput(*candidates.get_selection(output), zeros, zeros)

    def get_root_statistics(self, root: Roots) -> RootStatistics:
        """Return what a trained agent's search finds at one root."""
        candidates, output = self._run_search(root, self.config.eval_simulation_count or 1)
        tree, selected = output.tree, int(output.action[0])
        valid = np.flatnonzero(tree.prior_logits[0, 0] > -np.inf)
        edges = np.array([get_principal_variation(tree, 0, selected)])
        return RootStatistics(
            actions=candidates.get_root_actions()[0, valid],
            visit_counts=tree.visit_counts[0, 0, valid],
            policy=output.action_weights[0, valid],
            q_values=output.q_values[0, valid],
            selected_index=int(np.searchsorted(valid, selected)),
            prior=np.exp(tree.prior_logits[0, 0, valid]),
            mean_action=candidates.get_selection(output).mean_action[0],
            principal_variation=list(candidates.get_actions(edges[..., 0], edges[..., 1])[0]),
        )

    def _run_search(
        self, roots: Roots, simulation_count: int, exploration: ExplorationParams | None = None
    ) -> tuple[Candidates, PolicyOutput]:
        config, (candidates, model) = self.config, self._create_search_model(roots, simulation_count, exploration)
        selection = SelectionParams(
            c_visit=config.c_visit,
            c_scale=config.c_scale,
            prior_q_visits=config.estimate_visits,
            pb_c_init=config.pb_c_init,
            pb_c_base=config.pb_c_base,
            max_depth=config.max_search_depth if self._parts.dynamics else simulation_count,
        )
        min_q_range = candidates.puct_min_q_range * self.model.reward_unit.item()
        noise = (exploration.rng, exploration.temperature) if exploration and exploration.dirichlet else ()
        search_config = SearchConfig(
            simulation_count, selection, config.max_num_considered_actions, min_q_range, *noise
        )
        return candidates, self._parts.search_policy(model, search_config)

    def _create_search_model(
        self, roots: Roots, simulation_count: int, exploration: ExplorationParams | None
    ) -> tuple[Candidates, SearchModel]:
        node_count, distribution = simulation_count + 1, self.model.distribution
        sample_count, rng = self.config.model.num_of_sampled_actions, exploration.rng if exploration else None
        candidates: Candidates
        if distribution.action_shape:
            sets = rng.integers(OFFSET_SET_COUNT, size=roots.batch_size) if rng else np.zeros(roots.batch_size, int)
            std = distribution.std and (exploration.std if exploration else self.config.eval_sigma)
            continuous_size = distribution.embedding_size - sum(distribution.choice_counts)
            offsets = get_offset_table(sample_count, continuous_size)[sets]
            if counts := distribution.choice_counts:
                candidates = FactoredCandidates(offsets, std, node_count, counts, self._get_action_mask(roots), rng)
            else:
                candidates = GaussianCandidates(offsets, std, node_count)
        else:
            dirichlet = exploration.dirichlet if exploration and self._parts.uses_dirichlet_noise else None
            mask = self._get_action_mask(roots)
            candidates = DiscreteCandidates(mask, sample_count if self._parts.samples_actions else None, rng, dirichlet)
        model = self._parts.transition(
            self._inference, candidates, roots.observation, self.config, node_count, roots.obs_dicts, rng
        )
        if roots.cached_action is None or roots.cached_return is None:
            return candidates, model
        return candidates, CachedReturnModel(model, roots.cached_action, roots.cached_return)

    def _get_action_mask(self, roots: Roots) -> np.ndarray:
        if roots.action_mask is not None:
            return roots.action_mask
        if (simulator := self._inference.simulator) is None or self.model.distribution.action_shape:
            return np.ones((roots.batch_size, self.model.distribution.embedding_size), bool)
        action_mask = simulator.get_states(roots.observation, roots.obs_dicts).action_mask
        if not action_mask.any(1).all():
            raise ValueError("there is no legal move in this position")
        return action_mask


def check_finite_outputs(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise DivergedError("the network's values stopped being finite: try a lower policy.learning_rate")
