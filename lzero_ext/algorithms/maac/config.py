"""MAAC's keys under `policy`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lzero_ext.algorithms.base import AlgorithmConfig, Device
from lzero_ext.utils.config import Fraction, Int, NonNegativeFloat, PositiveFloat, PositiveInt


class MaacConfig(AlgorithmConfig):
    type: str = "maac"
    """The algorithm."""
    eval_freq: PositiveInt = 1_000
    """Updates between evaluations. The best of them is kept."""
    device: Device = "cpu"
    """Where the networks learn: cpu, cuda or cuda:N."""
    use_second_core: bool = True
    """On Linux, with the CPU and one thread: learn in a second process while the first collects."""
    frame_stack_num: Annotated[PositiveInt, Field(le=64)] = 1
    """Each agent sees this many of its last observations, oldest first."""
    action_repeat: PositiveInt = 1
    """Environment steps for which each joint action is repeated. That helps where one step changes little."""
    hidden_size: PositiveInt = 64
    """The width of every hidden layer."""
    num_heads: PositiveInt = 2
    """Attention heads, which share that width."""
    share_weights: bool = False
    """Agents whose names differ only in a final number, and whose spaces are alike, learn one set of weights from all
    their experience. Nothing then tells them apart but what they observe."""
    attention: Literal["learned", "uniform"] = "learned"
    """With uniform, an agent's critic gives every other agent the same weight."""
    discount_factor: Fraction = 0.9
    """The discount from one decision to the next."""
    entropy_weight: NonNegativeFloat = 0.01
    """What a policy's entropy is worth, beside standardised rewards."""
    learning_rate: PositiveFloat = 2e-3
    """Adam's rate, for the actors and the critic."""
    weight_decay: NonNegativeFloat = 1e-4
    """The weight of an L2 penalty on the critic."""
    target_update_theta: Annotated[float, Field(gt=0, le=1)] = 0.01
    """How far each update moves the target networks towards the learned ones. The target actors are evaluated."""
    batch_size: PositiveInt = 256
    """Joint transitions in one update."""
    replay_buffer_size: Annotated[Int, Field(ge=1_000)] = 1_000_000
    """Joint observations that the replay buffer holds."""
    replay_ratio: PositiveFloat = 0.04
    """Updates for each environment step."""
    random_collect_steps: PositiveInt = 1_024
    """Steps of the untrained actors before learning starts."""

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.hidden_size % self.num_heads:
            raise ValueError(f"policy.hidden_size should be a multiple of policy.num_heads, which is {self.num_heads}")
        return self
