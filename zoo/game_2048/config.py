"""Play 2048 with a learned model of its chance."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/2048",
    max_env_step=4_000_000,
    env=dict(
        ignore_legal_actions=False,
        reward_type="merged_tiles_plus_log_max_tile_num",  # far less noisy than the score, which is still reported
        stop_value=10_000,
        collector_env_num=256,
        evaluator_env_num=100,
        n_evaluator_episode=30,
    ),
    policy=dict(
        model=dict(
            model_type="mlp",
            latent_state_dim=128,
            chance_space_size=32,
            value_head_hidden_channels=[64],
            policy_head_hidden_channels=[64],
        ),
        use_ture_chance_label_in_chance_encoder=True,
        num_simulations=4,
        max_num_considered_actions=2,
        c_scale=0.3,
        discount_factor=0.975,
        num_unroll_steps=1,
        reanalyze_ratio=0.25,
        batch_size=256,
        replay_ratio=0.016,
        replay_buffer_size=200_000,
        learning_rate=1.5e-3,
        decay_steps=2_500_000,
        ssl_loss_weight=0.5,
        decoder_loss_weight=0,
        random_collect_steps=20_000,
        longest_random_hold=1,
        fixed_temperature_value=0.1,
        eps=dict(eps_greedy_exploration_in_collect=False),
        eval_freq=3_000,
    ),
)

create_config = EasyDict(
    env=dict(type="game_2048", import_names=["zoo.game_2048.envs.game_2048_env"]),
    policy=dict(type="stochastic_muzero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
