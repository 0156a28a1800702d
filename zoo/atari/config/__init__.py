"""Play Pong from pixels on a CPU, or any game that `env.env_id` names."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/atari",
    max_env_step=300_000,
    env=dict(env_id="ALE/Pong-v5", screen_size=48, evaluator_env_num=10, n_evaluator_episode=4, n_test_episode=30),
    policy=dict(
        model=dict(
            frame_stack_num=4,
            patch_size=4,
            num_res_blocks=0,
            latent_state_dim=128,
            value_limit=5,
            value_bins=21,
            reward_unit=1,
        ),
        remove_background=True,
        rescale_freq=None,
        discount_factor=0.97,
        num_simulations=4,
        num_unroll_steps=1,
        td_steps=6,
        ssl_loss_weight=1.0,
        reanalyze_ratio=0.25,
        longest_random_hold=4,
        random_collect_steps=8_000,
        eps=dict(start=0.5, end=0.01, decay=60_000),
        batch_size=96,
        replay_ratio=0.1,
        learning_rate=1e-3,
        decay_steps=300_000,
        target_update_theta=0.05,
        eval_freq=2_500,
    ),
)

create_config = EasyDict(
    env=dict(type="atari_lightzero", import_names=["zoo.atari.envs.atari_lightzero_env"]),
    policy=dict(type="gumbel_muzero"),
)
