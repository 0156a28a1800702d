"""The keys under `policy.model`."""

from typing import Annotated, Literal

from pydantic import Field

from lzero_ext.utils.config import BaseConfig, Int, IntList, PositiveFloat, PositiveInt


class ModelConfig(BaseConfig):
    model_type: Literal["mlp", "conv"] | None = None
    """The encoder. Null takes conv for observations with three axes, and mlp for the rest."""
    encoder: str | None = None
    """Instead: the name of your own function from the observation space to a torch module, in the file that is trained
    or that --env names. `train(..., encoder=function)` sets it."""
    frame_stack_num: Annotated[PositiveInt, Field(le=64)] = 1
    """The observations that the encoder sees: those of the last so many decisions. The replay holds each once."""
    latent_state_dim: Annotated[Int, Field(ge=2)] = 64
    """The size of a latent state."""
    hidden_size: Annotated[Int, Field(ge=2)] = 128
    """The width of every hidden layer."""
    num_encoder_layers: Annotated[PositiveInt, Field(le=100)] = 1
    """Dense hidden layers in the encoder, after any convolutions."""
    num_channels: PositiveInt = 32
    """Channels in the conv encoder."""
    num_res_blocks: Annotated[Int, Field(ge=0)] = 1
    """Residual blocks in the conv encoder."""
    patch_size: PositiveInt = 1
    """Above 1, the conv encoder starts by reading squares of this side, each once. It is the quick way on a CPU."""
    downsample: bool | None = None
    """The conv encoder halves an image until no side is over 8. Null does so if a side is over 20."""
    norm_type: Literal["LN", "BN"] = "LN"
    """Layer norm in dense layers, or batch norm in those and in convolutions."""
    res_connection_in_dynamics: bool = True
    """The dynamics predict the change in the latent, and not the latent itself."""
    policy_head_hidden_channels: IntList | None = None
    """The policy head's hidden widths. Null is two layers of `hidden_size`."""
    value_head_hidden_channels: IntList | None = None
    """The same for the value heads."""
    reward_head_hidden_channels: IntList | None = None
    """The hidden widths of a head of its own for the reward. Null reads it off the dynamics."""
    lstm_hidden_size: PositiveInt = 64
    """The size of the LSTM that predicts the value prefix, in the efficientzero types."""
    chance_space_size: Annotated[Int, Field(ge=2)] = 4
    """Outcomes at each chance node of stochastic_muzero."""
    num_of_sampled_actions: Annotated[Int, Field(ge=2, le=4096)] = 9
    """Samples at each node, in the sampled types. Unless discrete, the first is the policy's mode."""
    sigma_type: Literal["fixed", "conditioned"] = "fixed"
    """The standard deviation of a continuous policy: the schedule's in every state, or learned for each state."""
    value_head: Literal["action", "state"] = "action"
    """What is valued: each action, by two heads, or only the state, as in the papers."""
    value_bins: Annotated[Int, Field(ge=3)] = 41
    """A value is predicted as a distribution over this many bins, which are finest near zero."""
    value_limit: PositiveFloat | None = None
    """The outermost bins: discounted returns beyond plus or minus this are clipped, with a warning.
    Null measures it from the rewards, and widens it when values outgrow it."""
    reward_unit: PositiveFloat | None = None
    """The size of an ordinary reward, against which errors are weighed. Null measures it."""

    # Shapes come from the environment. LightZero's configs state them, and they are checked.
    observation_shape: IntList | None = Field(default=None, exclude=True)
    action_space_size: PositiveInt | None = Field(default=None, exclude=True)
    continuous_action_space: bool | None = Field(default=None, exclude=True)
