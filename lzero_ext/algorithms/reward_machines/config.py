"""The learners' keys under `policy`."""

from typing import Annotated

from pydantic import Field

from lzero_ext.algorithms.base import AlgorithmConfig
from lzero_ext.utils.config import Fraction, Int, NonNegativeFloat, PositiveFloat, PositiveInt


class LearnerConfig(AlgorithmConfig):
    discount_factor: Fraction = 0.9
    """The discount from one step to the next."""
    use_shaping: bool = False
    """Learn from rewards that are shaped by the machines' potentials. Reported returns are never shaped."""
    shaping_discount: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """The discount from one edge to the next, in working out those potentials."""
    r_max: float = 1.0
    """What an option of HRM earns for taking its own edge."""
    r_min: float = 0.0
    """What it earns for ending in any other way."""
    use_self_loops: bool = False
    """HRM also has options for staying in a state."""

    @property
    def scheme(self) -> str:
        """ql, crm or hrm."""
        return self.type.removeprefix("deep_")


class TabularConfig(LearnerConfig):
    eval_freq: PositiveInt = 10_000
    """Steps between evaluations. The best of them is kept."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    """How far an update moves a value towards its target."""
    epsilon: Fraction = 0.1
    """The fraction of actions, and of options, that are random."""
    initial_value: float = 2.0
    """The value of what has not been tried. One above any return makes the learner try everything."""
    max_observations: PositiveInt = 100_000
    """The most rows in a table. An environment with more distinct observations ends the run."""


class DeepConfig(LearnerConfig):
    eval_freq: PositiveInt = 2_500
    """Updates between evaluations. The best of them is kept."""
    action_repeat: PositiveInt = 1
    """Environment steps for which each action is repeated."""
    hidden_size: PositiveInt = 256
    """The width of every hidden layer."""
    num_layers: Annotated[PositiveInt, Field(le=100)] = 2
    """Hidden layers in each network."""
    learning_rate: PositiveFloat = 5e-4
    """Adam's rate."""
    batch_size: PositiveInt = 256
    """Transitions in one update."""
    replay_buffer_size: Annotated[Int, Field(ge=1_000)] = 300_000
    """Real decisions that the replay buffer holds."""
    replay_ratio: PositiveFloat = 0.0625
    """Updates for each environment step."""
    random_collect_steps: PositiveInt = 5_000
    """Steps of random actions before learning starts."""
    epsilon: Fraction = 0.05
    """The fraction of actions that are random in the end. It falls from 1."""
    epsilon_decay: PositiveInt = 100_000
    """The steps over which it falls."""
    action_noise: NonNegativeFloat = 0.2
    """The standard deviation of the noise on continuous actions, which span [-1, 1]."""
    target_update_theta: Annotated[float, Field(gt=0, le=1)] = 0.02
    """How far each update moves a target network towards the learned one."""
    grad_clip_value: PositiveFloat = 10.0
    """The largest norm of a gradient."""
    reward_unit: PositiveFloat = 1.0
    """Rewards are divided by this for the networks."""
    controller_epsilon: Fraction = 0.05
    """The fraction of options that HRM's controller chooses at random."""

    @property
    def layers(self) -> tuple[int, ...]:
        return (self.hidden_size,) * self.num_layers
