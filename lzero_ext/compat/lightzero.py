"""LightZero's keys, translated into this package's. Shared keys need nothing here."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import Field

from lzero_ext.errors import UserError
from lzero_ext.utils.config import BaseConfig, CommandLineValue, PositiveFloat, PositiveInt, flatten, nest

RENAMED = {
    "policy.collector_env_num": "env.collector_env_num",
    "policy.evaluator_env_num": "env.evaluator_env_num",
    "policy.model_update_ratio": "policy.replay_ratio",
    "policy.train_start_after_envsteps": "policy.random_collect_steps",
    "policy.value_weight": "policy.value_loss_weight",
    "policy.entropy_weight": "policy.policy_entropy_weight",
    "policy.policy_entropy_loss_weight": "policy.policy_entropy_weight",
    "policy.lr_piecewise_constant_decay": "policy.piecewise_decay_lr_scheduler",
    "policy.policy_label_smoothing": "policy.policy_smoothing",
    "policy.other.replay_buffer.replay_buffer_size": "policy.replay_buffer_size",
    "policy.mcts.maxvisit_init": "policy.c_visit",
    "policy.mcts.value_scale": "policy.c_scale",
    "policy.model.lstm_horizon_len": "policy.lstm_horizon_len",
    "policy.model.value_support_size": "policy.model.value_bins",
    **{f"policy.model.fc_{k}_layers": f"policy.model.{k}_head_hidden_channels" for k in ("reward", "value", "policy")},
    **{
        f"policy.mcts.{name}": f"policy.{name}"
        for name in (
            *("num_simulations", "max_num_considered_actions"),
            *("root_dirichlet_alpha", "root_noise_weight", "pb_c_base", "pb_c_init"),
        )
    },
}

# These pick among LightZero's implementations, or repeat what the environment says.
INTERNAL = {
    "policy": (
        "action_type alphazero_mcts_ctree battle_mode board_size env_type gumbel_algo mcts_ctree mcts.max_moves "
        "learn.learner.hook.save_ckpt_after_iter monitor_extra_statistics policy_loss_type reanalyze_batch_size "
        "sampled_algo simulation_env_config_type simulation_env_id simulation_env_name tensor_float_32 torch_compile "
        "model.gray_scale model.image_channel model.reward_support_range model.reward_support_size "
        "analysis_sim_norm cal_dormant_ratio dormant_threshold multi_gpu model.use_sim_norm model.use_sim_norm_kl_loss "
        "analysis_dormant_ratio analyze_chance_distribution augmentation calculate_dormant_ratio eval_offline "
        "gray_scale init_w normalize_prob_of_sampled_actions periodic_ckpt_keep_last reanalyze_outdated "
        "resume_buffer_min_transitions target_update_freq_for_intrinsic_reward transform2string "
        "use_max_priority_for_new_data other.replay_buffer.save_episode mcts.action_space_size "
        "mcts.continuous_action_space mcts.gumbel_rng mcts.gumbel_scale mcts.legal_actions mcts.num_of_sampled_actions "
        "model.analysis_dormant_ratio model.analysis_sim_norm model.bound_type model.last_linear_layer_init_zero "
        "model.policy_head_channels model.reward_head_channels model.value_head_channels "
        "model.pred_hid model.pred_out model.proj_hid model.proj_out"
    ),
    "env": (
        "alphazero_mcts_ctree battle_mode_in_simulation_env mcts_mode obs_shape observation_shape raw_reward_type "
        "replay_format replay_name_suffix simulation_env_id env_type scale transform2string"
    ),
}

# Features that we lack: the one value that each key may have, and what any other asks for.
UNSUPPORTED: dict[str, tuple[Any, str]] = {
    "policy.use_rnd_model": (False, "an RND reward model"),
    "policy.model.categorical_distribution": (True, "a value without bins"),
    "policy.model.discrete_action_encoding_type": ("one_hot", "an action encoding other than one-hot"),
    "policy.model.bias": (True, "layers without a bias"),
    "policy.model.harmony_balance": (False, "learned loss weights"),
    "policy.model.state_norm": (False, "min-max normalization of the latent state"),
    "policy.use_root_value": (False, "bootstrapping from search values"),
    "policy.afterstate_policy_loss_weight": (1, "a separate weight for the chance distribution"),
    "policy.afterstate_value_loss_weight": (0.25, "a separate weight for afterstate values"),
    "env.full_action_space": (False, "Atari's full action set"),
    "env.warp_frame": (True, "Atari frames that are not resized"),
    "env.game_wrapper": (True, "Atari without the game wrapper"),
    "env.render_mode_human": (False, "a window during training"),
    "env.save_replay": (False, "LightZero's recorder in place of env.replay_path"),
    "env.use_katago_bot": (False, "the KataGo bot"),
    "env.check_action_to_connect4_in_bot_v0": (False, "that variant of the v0 bot"),
}

# LightZero's defaults, by dotted path under `policy`, where a key exists here and may have another default.
_COMMON_DEFAULTS = {
    "num_simulations": 50,
    "batch_size": 256,
    "replay_ratio": 0.25,
    "replay_buffer_size": 1_000_000,
    "reanalyze_ratio": 0.0,
    "random_collect_steps": 200,  # LightZero has none, but the observation and reward scales need a sample
    "optim_type": "SGD",
    "learning_rate": 0.2,
    "weight_decay": 1e-4,
    "piecewise_decay_lr_scheduler": True,
    "fixed_temperature_value": 0.25,
    "policy_entropy_weight": 0.0,
    "policy_smoothing": 0.0,
    "model.norm_type": "BN",
    "eps.eps_greedy_exploration_in_collect": False,
    "eps.start": 1.0,
    "eps.end": 0.05,
    "eps.decay": 100_000,
}
_ALPHAZERO_DEFAULTS = _COMMON_DEFAULTS | {"threshold_training_steps_for_final_lr": 500_000, "model.num_channels": 32}
_MUZERO_DEFAULTS = _COMMON_DEFAULTS | {
    "cuda": True,
    "discount_factor": 0.997,
    "td_steps": 5,
    "num_unroll_steps": 5,
    "target_update_freq": 100,
    "value_loss_weight": 0.25,
    "ssl_loss_weight": 0.0,
    "reanalyze_noise": True,
    "reuse_search": False,
    "model.self_supervised_learning_loss": False,
    "model.num_channels": 64,
    "model.latent_state_dim": 256,
    **{f"model.{head}_head_hidden_channels": [32] for head in ("reward", "value", "policy")},
}
_EFFICIENTZERO_DEFAULTS = _MUZERO_DEFAULTS | {
    "ssl_loss_weight": 2.0,
    "model.self_supervised_learning_loss": True,
    "model.lstm_hidden_size": 512,
}
_SAMPLED_DEFAULTS = _EFFICIENTZERO_DEFAULTS | {
    "optim_type": "AdamW",
    "learning_rate": 1e-4,
    "piecewise_decay_lr_scheduler": False,
    "policy_entropy_weight": 5e-3,
    "model.norm_type": "LN",
    "model.num_of_sampled_actions": 6,
    "model.sigma_type": "conditioned",
    "model.fixed_sigma_value": 0.3,
    **{f"model.{head}_head_hidden_channels": [256] for head in ("reward", "value", "policy")},
}
POLICY_DEFAULTS: dict[str, dict[str, Any]] = {
    "muzero": _MUZERO_DEFAULTS | {"policy_entropy_weight": 5e-3},
    "efficientzero": _EFFICIENTZERO_DEFAULTS,
    "gumbel_muzero": _MUZERO_DEFAULTS | {"use_priority": True},
    "sampled_muzero": _SAMPLED_DEFAULTS,
    "sampled_efficientzero": _SAMPLED_DEFAULTS | {"use_priority": True},
    "stochastic_muzero": _MUZERO_DEFAULTS
    | {
        "optim_type": "Adam",
        "learning_rate": 3e-3,  # LightZero rounds this to 0
        "piecewise_decay_lr_scheduler": False,
        "update_per_collect": 100,
        "use_priority": True,
        "commitment_loss_weight": 1.0,
        "model.chance_space_size": 2,
    },
    "alphazero": _ALPHAZERO_DEFAULTS,
    "sampled_alphazero": _ALPHAZERO_DEFAULTS,
    "gumbel_alphazero": _ALPHAZERO_DEFAULTS | {"max_num_considered_actions": 6},
}
# A default is left out if the config sets one of the keys that it would override.
_OVERRIDDEN_BY = {
    "model.fixed_sigma_value": ("initial_sigma", "final_sigma", "eval_sigma"),
    "piecewise_decay_lr_scheduler": ("lr_schedule",),
    "target_update_freq": ("target_update_theta",),
}


class _Model(BaseConfig):
    self_supervised_learning_loss: bool | None = None
    fixed_sigma_value: PositiveFloat | None = None
    support_scale: PositiveInt | None = None
    value_support_range: tuple[float, float, PositiveFloat] | None = Field(default=None, strict=False)


class _Converted(BaseConfig):
    """The keys under `policy` whose values are converted, and not only renamed."""

    model: _Model = _Model()
    cuda: bool | None = None
    use_wandb: bool = False
    cos_lr_scheduler: bool | None = None
    piecewise_decay_lr_scheduler: bool | None = None
    num_segments: PositiveInt | None = None
    game_segment_length: PositiveInt = 200


def translate(layer: Mapping[str, Any], is_own: Callable[[str], bool]) -> tuple[dict[str, Any], list[str]]:
    """One layer of a config in our keys, and the keys that were dropped because they choose nothing here.

    A key under `env` that `is_own` to the environment's class is left alone.
    """
    layer_values = flatten(layer)
    values = {RENAMED[path]: value for path, value in layer_values.items() if path in RENAMED}
    values |= {path: value for path, value in layer_values.items() if path not in RENAMED}
    starts_at_zero = layer_values.get("policy.train_start_after_envsteps") in (0, "0")
    if starts_at_zero and "policy.random_collect_steps" not in layer_values:
        values["policy.random_collect_steps"] = _COMMON_DEFAULTS["random_collect_steps"]
    internal = {f"{section}.{name}" for section, names in INTERNAL.items() for name in names.split()}
    dropped = []
    for path in [path for path in values if not (path.startswith("env.") and is_own(path.removeprefix("env.")))]:
        if path in UNSUPPORTED:
            value, (allowed, feature) = values.pop(path), UNSUPPORTED[path]
            is_text = isinstance(value, CommandLineValue)
            if value.strip().lower() != str(allowed).lower() if is_text else value != allowed:
                raise UserError(f"{path}={value} asks for {feature}, which is not supported: it must be {allowed}")
        elif path in internal:
            del values[path]
            dropped.append(path)

    paths = [key.path for key in _Converted.iter_keys()]
    lightzero = {path: values.pop(f"policy.{path}") for path in paths if f"policy.{path}" in values}
    converted = _Converted.parse(nest(lightzero), prefix="policy.")
    if "game_segment_length" in lightzero and converted.num_segments is None:
        dropped.append("policy.game_segment_length")
    if converted.use_wandb:
        values.setdefault("log.wandb_project", "LightZero")
    return nest(values | _convert_keys(converted, values)), dropped


def defaults(main_config: Mapping[str, Any], policy_type: str) -> dict[str, Any]:
    """The layer that goes under one of LightZero's own files."""
    explicit = {RENAMED.get(path, path): value for path, value in flatten(main_config).items()}
    policy = dict(POLICY_DEFAULTS.get(explicit.get("policy.type", policy_type), _MUZERO_DEFAULTS))
    if explicit.get("policy.model.downsample"):
        policy["model.patch_size"] = 4
    values = {
        f"policy.{path}": value
        for path, value in policy.items()
        if not any(f"policy.{other}" in explicit for other in _OVERRIDDEN_BY.get(path, ()))
    }
    episode_count = explicit.get("env.n_evaluator_episode", 3)
    values |= {"env.n_evaluator_episode": episode_count, "env.n_test_episode": episode_count}
    values |= {"env.collector_env_num": 8, "env.evaluator_env_num": 3, "max_env_step": 10**10}
    return nest({path: value for path, value in values.items() if path not in explicit})


def _convert_keys(lightzero: _Converted, values: Mapping[str, Any]) -> dict[str, Any]:
    native: dict[str, Any] = {}
    defaults_if_unset: dict[str, Any] = {}
    model = lightzero.model
    if lightzero.cuda is not None:
        import torch

        defaults_if_unset["device"] = "cuda" if lightzero.cuda and torch.cuda.is_available() else "cpu"
    if lightzero.cos_lr_scheduler:
        defaults_if_unset |= {"threshold_training_steps_for_final_lr": 10**6, "final_learning_rate_share": 0.0}
        native["lr_schedule"] = "cosine"
    elif lightzero.piecewise_decay_lr_scheduler:
        defaults_if_unset["threshold_training_steps_for_final_lr"], native["lr_schedule"] = 50_000, "piecewise"
    elif False in (lightzero.cos_lr_scheduler, lightzero.piecewise_decay_lr_scheduler):
        native["lr_schedule"] = "constant"
    if lightzero.num_segments and str(updates := values.get("policy.update_per_collect")).isdecimal():
        step_count = lightzero.num_segments * lightzero.game_segment_length
        native |= {"update_per_collect": None, "replay_ratio": int(str(updates)) / step_count}
    if model.self_supervised_learning_loss is False:
        native["ssl_loss_weight"] = 0.0
    if model.fixed_sigma_value and values.get("policy.model.sigma_type") != "conditioned":
        native |= dict.fromkeys(("initial_sigma", "final_sigma", "eval_sigma"), model.fixed_sigma_value)
    scale = model.support_scale
    if bins := model.value_support_range or (scale and (-scale, scale + 1, 1)):
        start, stop, step = bins
        # LightZero's bins count the signed square root of a value.
        native["model.value_limit"] = (max(abs(start), abs(stop - step)) + 1) ** 2 - 1
        defaults_if_unset["model.value_bins"] = round((stop - start) / step)
    native |= {path: value for path, value in defaults_if_unset.items() if f"policy.{path}" not in values}
    return {f"policy.{path}": value for path, value in native.items()}
