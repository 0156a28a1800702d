"""The keys under `policy`."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lzero_ext.algorithms.base import Device
from lzero_ext.models.config import ModelConfig
from lzero_ext.utils.config import (
    BaseConfig,
    DirectoryPath,
    Fraction,
    Int,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
)

CONTINUOUS_TYPE, DISCRETE_TYPE = "sampled_gumbel_muzero", "gumbel_muzero"
MAX_SIMULATIONS = 100_000
RELABELING_KEYS = ("use_counterfactuals", "use_hindsight")
RELABELING_DEFAULTS = {"model": {"value_head": "action"}, "estimate_visits": 1.0, "td_steps": 1, "td_lambda": 0.0}


class PlannerConfig(BaseConfig):
    """The keys that acting needs. A checkpoint stores them."""

    type: str = CONTINUOUS_TYPE
    """The algorithm. Unset, it is sampled_gumbel_muzero for continuous actions and gumbel_muzero for discrete."""
    model: ModelConfig = ModelConfig()
    num_simulations: Annotated[PositiveInt, Field(le=MAX_SIMULATIONS)] = 6
    """Nodes that one search adds to its tree."""
    eval_num_simulations: Annotated[Int, Field(ge=0, le=MAX_SIMULATIONS)] | None = None
    """The same for a trained agent. Null is `num_simulations`, and 0 follows the policy with no search."""
    max_search_depth: Annotated[PositiveInt, Field(le=MAX_SIMULATIONS)] = 32
    """The most steps that a search takes through a learned model, whose errors add up. It also keeps the cost of a
    search in proportion to its simulations."""
    max_num_considered_actions: PositiveInt = 4
    """Root actions that enter sequential halving."""
    c_visit: NonNegativeFloat = 50.0
    """Normalised action values become logits when multiplied by (c_visit + most visits) * c_scale."""
    c_scale: PositiveFloat = 0.1
    """See `c_visit`. Higher is greedier."""
    pb_c_init: NonNegativeFloat = 1.25
    """PUCT weighs the prior by pb_c_init + log((visits + pb_c_base + 1) / pb_c_base)."""
    pb_c_base: PositiveFloat = 19652.0
    """See `pb_c_init`."""
    estimate_visits: NonNegativeFloat = 1.0
    """How many visits the value heads' direct estimate of an action counts for in the tree."""
    use_chance_baseline: bool = True
    """In stochastic_muzero, an outcome adds only what the search finds below it to its afterstate's value. Otherwise
    the visited outcomes are averaged, which misses any that is too rare to be visited."""
    eval_sigma: PositiveFloat = 0.3
    """The standard deviation of sampled actions for a trained agent. Actions span [-1, 1]."""
    discount_factor: Fraction = 0.98
    """The discount from one decision to the next."""
    action_repeat: PositiveInt = 1
    """Environment steps for which each action is repeated, unless it stops being legal."""
    lstm_horizon_len: PositiveInt = 5
    """Decisions after which the value prefix starts again. Unset, it is at most `num_unroll_steps`."""

    @property
    def eval_simulation_count(self) -> int:
        return self.num_simulations if self.eval_num_simulations is None else self.eval_num_simulations


class EpsilonConfig(BaseConfig):
    eps_greedy_exploration_in_collect: bool = False
    """A fraction epsilon of the collected actions are random."""
    type: Literal["linear", "exp"] = "linear"
    """How epsilon falls."""
    start: Fraction = 1.0
    """Epsilon when training starts."""
    end: Fraction = 0.05
    """Epsilon in the end."""
    decay: PositiveInt = 100_000
    """The steps over which it falls, or the time constant of its exponential fall.
    Unset, they are at most half of the budget."""


class MuZeroConfig(PlannerConfig):
    model_path: DirectoryPath | None = None
    """A checkpoint, or a run directory, whose weights training starts from."""
    device: Device = "cpu"
    """Where the networks run: cpu, cuda or cuda:N."""
    num_threads: PositiveInt = 1
    """Threads for torch. The same seed gives the same weights only at the same number."""
    use_second_core: bool = True
    """On Linux, with the CPU and one thread: learn in a second process while the first collects, and share evaluation
    between the two if the simulator is gymnasium's own. The weights that are learned do not depend on it."""

    random_collect_steps: PositiveInt = 2_000
    """Steps of random actions before learning starts. They also give the first scale of observations and rewards.
    Unset, they are at most a fifth of the budget."""
    random_collect_episode_num: Annotated[Int, Field(ge=0)] = 0
    """The random actions also continue until this many episodes have ended."""
    longest_random_hold: PositiveInt = 1
    """Each environment repeats a random action for its own mean number of decisions, between 1 and this.
    Long repeats reach states that dithering never does."""
    eps: EpsilonConfig = EpsilonConfig()
    root_dirichlet_alpha: PositiveFloat = 0.3
    """The concentration of the noise on a PUCT root's prior, for discrete actions."""
    root_noise_weight: Fraction = 0.25
    """That noise's weight in the prior."""
    fixed_temperature_value: PositiveFloat = 1.0
    """The temperature at which collected actions are drawn from the search's policy."""
    manual_temperature_decay: bool = False
    """Instead: 1, then 0.5 from half of the threshold below, and 0.25 from three quarters."""
    threshold_training_steps_for_final_temperature: PositiveInt = 100_000
    """That threshold, in updates."""
    collect_with_pure_policy: bool = False
    """Collect by drawing from the policy, with no search. Only reanalysis then teaches the policy."""
    initial_sigma: PositiveFloat = 0.5
    """The standard deviation of sampled actions when training starts."""
    final_sigma: PositiveFloat = 0.35
    """The standard deviation of sampled actions after `decay_steps`."""
    exploration_reach: NonNegativeFloat = 1.3
    """Each collecting environment goes its own fraction of the way from the improved policy's mean to the selected
    sample, between 0 and this. Those with little noise visit the states that a trained agent will."""
    exploration_bonus: NonNegativeFloat = 0.0
    """Reaching an observation that the replay buffer holds N times is learned with a bonus of this over N. It is for
    sparse rewards in environments whose observations repeat exactly, or whose `Embedding`s do.
    Reported returns never have it."""
    initial_reward_floor: float | None = None
    """A floor under the rewards that are learned from, which decays over `decay_steps`: a large penalty
    from the start can teach an agent to do nothing. Null sets none."""
    decay_steps: PositiveInt = 100_000
    """Steps over which the standard deviation (linearly) and the learning rate (by cosine) fall to their final values.
    Unset, they are at most the budget."""

    replay_buffer_size: PositiveInt = 500_000
    """Observations that the replay buffer holds."""
    replay_ratio: PositiveFloat = 0.25
    """Updates for each environment step."""
    update_per_collect: PositiveInt | None = None
    """Instead: updates for each `n_episode` episodes."""
    n_episode: PositiveInt = 8
    """The episodes that count as one collection, for `update_per_collect` and `buffer_reanalyze_freq`."""
    rescale_freq: PositiveInt | None = 100
    """Updates between measurements of the observations' mean and standard deviation. Null keeps the first."""
    remove_background: bool = False
    """Take each pixel's own mean from an image, and not one for all, so that small moving things stand out."""
    use_augmentation: bool = False
    """Shift each image that is learned from at random."""
    augmentation_shift: PositiveInt = 4
    """By at most this many pixels each way."""
    use_symmetries: bool = False
    """Turn or reflect each batch of a board game at random, as far as its rules allow."""
    use_counterfactuals: bool = False
    """Learn from each stored trajectory as it would have gone in any state of the reward machines. That is another
    task's data, so the defaults become action values with one-step returns."""
    use_hindsight: bool = False
    """In a goal environment, learn from stored trajectories with goals that their episodes reached later.
    The defaults become those of `use_counterfactuals`."""
    hindsight_ratio: Fraction = 0.8
    """The fraction of each batch that gets such a goal."""
    pretrain_updates: Annotated[Int, Field(ge=0)] | None = None
    """Updates on `dataset` before the first step is collected. Null is 2,000, or half of the budget's if fewer."""
    dataset_imitation_weight: Fraction = 0.5
    """How far the policy's target in a row of `dataset` is pulled from the search's choice to the stored action.
    Unless the run is offline, it falls to 0 over `decay_steps`."""
    use_priority: bool = False
    """Sample decisions by the error of their values."""
    priority_prob_alpha: NonNegativeFloat = 0.6
    """The power of that error."""
    priority_prob_beta: Fraction = 0.4
    """How far the loss corrects for the non-uniform sampling."""
    batch_size: PositiveInt = 128
    """Unrolls in one update."""
    num_unroll_steps: PositiveInt = 2
    """Decisions in one unroll."""
    reanalyze_ratio: Fraction = 0.5
    """The fraction of each batch that is searched again with the present weights. With action values, that fraction
    alone trains the policy. At 0 the policy learns from the stored searches."""
    reanalyze_noise: bool = False
    """Reanalysis has the same noise at the root as collection."""
    buffer_reanalyze_freq: NonNegativeFloat = 0.0
    """Times that the whole replay buffer is reanalyzed for each `n_episode` episodes, as in ReZero."""
    reanalyze_partition: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The oldest fraction of the replay buffer that this covers."""
    reuse_search: bool = True
    """It goes backwards through each episode, and the action taken gets the value just found one step later."""

    td_steps: PositiveInt = 1
    """Rewards that a value target sums before it bootstraps."""
    td_lambda: Fraction = 0.9
    """With `td_steps` at 1: how far a value target trusts the rewards later in its unroll over the value heads."""
    ignore_done: bool = False
    """Learn from every episode's end as if it were a truncation."""
    use_ture_chance_label_in_chance_encoder: bool = False
    """stochastic_muzero takes its outcomes from the observation's `chance`, and learns no code for them.
    The spelling is LightZero's."""
    target_noise: NonNegativeFloat = 0.2
    """The standard deviation of the action at which a value target bootstraps."""
    target_update_theta: Annotated[float, Field(gt=0, le=1)] = 0.05
    """How far each update moves the target network towards the learned one."""
    target_update_freq: PositiveInt | None = None
    """Instead: updates between whole copies."""
    average_update_theta: Annotated[float, Field(gt=0, le=1)] = 0.005
    """How far each update moves the averaged network, which is the one evaluated and saved.
    Unset, it is raised for a budget too short for it."""
    imitation_weight: Fraction = 0.1
    """How far a continuous policy's target is pulled from the search's choice to the action that was taken."""
    policy_smoothing: Fraction = 0.02
    """The fraction of a discrete policy's target that is spread over all legal actions, so that none is given up."""

    optim_type: Literal["AdamW", "Adam", "SGD"] = "AdamW"
    """The optimiser."""
    momentum: Fraction = 0.9
    """SGD's momentum."""
    learning_rate: PositiveFloat = 2.5e-3
    """The optimiser's rate when training starts."""
    lr_schedule: Literal["cosine", "piecewise", "constant"] = "cosine"
    """Piecewise takes a tenth of the rate from half of the threshold below, and a hundredth from all of it."""
    threshold_training_steps_for_final_lr: PositiveInt | None = None
    """The updates over which the rate falls. Null lets it fall over `decay_steps`."""
    final_learning_rate_share: Fraction = 0.1
    """The fraction of the rate that the cosine ends at."""
    weight_decay: NonNegativeFloat = 0.01
    """The optimiser's weight decay."""
    grad_clip_value: PositiveFloat = 10.0
    """The largest norm of a gradient."""
    value_loss_weight: NonNegativeFloat = 1.0
    """The weight of the values in the loss."""
    reward_loss_weight: NonNegativeFloat = 1.0
    """The weight of the predicted rewards and episode ends."""
    policy_loss_weight: NonNegativeFloat = 1.0
    """The weight of the policy."""
    policy_entropy_weight: NonNegativeFloat = 0.0
    """The weight of a bonus for the policy's entropy."""
    ssl_loss_weight: NonNegativeFloat = 5.0
    """The weight of consistency: a predicted latent against the encoding of the real observation."""
    decoder_loss_weight: NonNegativeFloat = 5.0
    """The weight of reading the real observation back out of a predicted latent, unless it is downsampled."""
    commitment_loss_weight: NonNegativeFloat = 0.1
    """The weight that holds stochastic_muzero's chance encoder to its codes."""

    eval_freq: PositiveInt = 1_250
    """Updates between evaluations. The best of them is kept."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.collect_with_pure_policy and not (self.reanalyze_ratio or self.buffer_reanalyze_freq):
            raise ValueError("policy.collect_with_pure_policy needs reanalyze_ratio or buffer_reanalyze_freq above 0")
        can_relabel = (
            self.model.value_head == "action" and self.td_steps == 1 and self.reanalyze_ratio and not self.ignore_done
        )
        for key in RELABELING_KEYS:
            if getattr(self, key) and not can_relabel:
                raise ValueError(
                    f"policy.{key} needs model.value_head=action, td_steps=1, ignore_done=false and "
                    "reanalyze_ratio above 0"
                )
        if self.use_hindsight and (self.use_counterfactuals or self.action_repeat > 1):
            raise ValueError("policy.use_hindsight needs action_repeat=1 and use_counterfactuals=false")
        if self.model.norm_type == "BN" and min(self.batch_size, self.reanalyzed_count or 2) < 2:
            raise ValueError("policy.batch_size is too small for batch norm: raise it, or set model.norm_type=LN")
        return self

    @property
    def reanalyzed_count(self) -> int:
        return math.ceil(self.reanalyze_ratio * self.batch_size)
