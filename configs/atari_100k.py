"""EfficientZero's Atari-100k setting (Ye et al., 2021), for a GPU: add `policy.device=cuda env.env_id=ALE/GAME-v5`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/atari-100k",
    max_env_step=100_000,
    env=dict(
        env_id="ALE/Pong-v5",
        screen_size=96,
        gray_scale=False,
        collect_max_episode_steps=3_000,
        collector_env_num=4,
        evaluator_env_num=32,
        n_evaluator_episode=8,
        n_test_episode=32,
    ),
    policy=dict(
        model=dict(
            frame_stack_num=4,
            num_channels=64,
            num_res_blocks=2,
            norm_type="BN",
            latent_state_dim=512,
            hidden_size=512,
            lstm_hidden_size=512,
            value_bins=101,
            value_limit=300,
            reward_unit=1,
        ),
        num_simulations=50,
        discount_factor=0.997**4,
        num_unroll_steps=5,
        td_steps=5,
        batch_size=256,
        replay_ratio=120_000 / 98_000,
        replay_buffer_size=110_000,
        reanalyze_ratio=1.0,
        use_priority=True,
        use_augmentation=True,
        rescale_freq=None,
        longest_random_hold=1,
        eps=dict(eps_greedy_exploration_in_collect=False),
        manual_temperature_decay=True,
        optim_type="SGD",
        learning_rate=0.2,
        lr_schedule="piecewise",
        threshold_training_steps_for_final_lr=200_000,  # so it falls once, at 100,000
        weight_decay=1e-4,
        grad_clip_value=5,
        target_update_freq=200,
        value_loss_weight=0.25,
        ssl_loss_weight=2,
        eval_freq=10_000,
    ),
)

create_config = EasyDict(
    env=dict(type="atari_lightzero", import_names=["zoo.atari.envs.atari_lightzero_env"]),
    policy=dict(type="efficientzero"),
)
