"""The members of the MuZero family. Each is a choice of parts, and the defaults that suit them."""

from lzero_ext.algorithms.muzero.planner import Parts
from lzero_ext.algorithms.muzero.policy import MuZeroPolicy
from lzero_ext.algorithms.muzero.transitions import SimulatorTransition, StochasticTransition
from lzero_ext.models.dynamics import StochasticDynamics, ValuePrefixDynamics
from lzero_ext.models.value import AfterstateValue, StateValue
from lzero_ext.search.policies import gumbel_muzero_policy
from lzero_ext.utils.config import merge

GUMBEL_PARTS = Parts(search_policy=gumbel_muzero_policy, uses_dirichlet_noise=False)
DISCRETE_DEFAULTS = {
    "longest_random_hold": 10,
    "imitation_weight": 0.0,
    "target_update_theta": 0.2,
    "eps": {"eps_greedy_exploration_in_collect": True, "start": 0.3, "end": 0.01},
}


class MuZero(MuZeroPolicy):
    """PUCT through a learned model"""

    defaults = merge(
        DISCRETE_DEFAULTS,
        {"model": {"value_head": "state"}, "estimate_visits": 0.0, "num_simulations": 16},
        {"num_unroll_steps": 3, "td_steps": 5, "reanalyze_ratio": 0.25},
    )


class EfficientZero(MuZero):
    """muzero with a value prefix, and corrected targets for old data"""

    parts = Parts(dynamics=ValuePrefixDynamics, uses_off_policy_correction=True)


class GumbelMuZero(MuZeroPolicy):
    """sequential halving through a learned model"""

    parts, defaults = GUMBEL_PARTS, DISCRETE_DEFAULTS


class SampledMuZero(MuZero):
    """muzero over sampled actions"""

    parts = Parts(samples_actions=True)
    defaults = merge(MuZero.defaults, {"model": {"sigma_type": "conditioned"}})


class SampledEfficientZero(MuZero):
    """efficientzero over sampled actions, with an entropy bonus"""

    parts = EfficientZero.parts._replace(samples_actions=True)
    defaults = merge(SampledMuZero.defaults, {"policy_entropy_weight": 0.005})


class SampledGumbelMuZero(MuZeroPolicy):
    """gumbel_muzero over sampled actions"""

    parts = GUMBEL_PARTS._replace(samples_actions=True)


class StochasticMuZero(MuZeroPolicy):
    """a learned model with afterstates and chance nodes"""

    parts = GUMBEL_PARTS._replace(
        transition=StochasticTransition, dynamics=StochasticDynamics, value_functions={"action": AfterstateValue}
    )
    defaults = merge(DISCRETE_DEFAULTS, {"num_simulations": 8})


class AlphaZero(MuZero):
    """PUCT through a game's own rules"""

    parts = Parts(transition=SimulatorTransition, dynamics=None, value_functions={"state": StateValue})
    defaults = merge(
        MuZero.defaults,
        {"discount_factor": 1.0, "num_simulations": 32, "num_unroll_steps": 1, "td_steps": 1_000},
        {"reanalyze_ratio": 0.0, "replay_ratio": 0.04, "longest_random_hold": 1},
        {"eps": {"eps_greedy_exploration_in_collect": False}, "model": {"value_limit": 1.0, "value_bins": 3}},
    )


class GumbelAlphaZero(AlphaZero):
    """sequential halving through a game's own rules"""

    parts = AlphaZero.parts._replace(search_policy=gumbel_muzero_policy, uses_dirichlet_noise=False)
    defaults = merge(AlphaZero.defaults, {"max_num_considered_actions": 16})


class SampledAlphaZero(GumbelAlphaZero):
    """gumbel_alphazero over sampled actions"""

    parts = GumbelAlphaZero.parts._replace(samples_actions=True)
