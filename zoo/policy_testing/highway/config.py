"""Drive through Highway's traffic without a crash."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/highway",
    max_env_step=400_000,
    env=dict(collector_env_num=64, evaluator_env_num=100, n_evaluator_episode=2_000, n_test_episode=1_000),
    policy=dict(
        model=dict(num_encoder_layers=2, value_limit=100, value_bins=11, reward_unit=30),
        discount_factor=0.9,
        num_unroll_steps=1,
        ssl_loss_weight=0.5,  # cars appear at random, which no model foresees
        decoder_loss_weight=0.5,
        longest_random_hold=1,
        eps=dict(start=0.1, end=0.02),
        use_priority=True,
        priority_prob_beta=0.5,
        batch_size=384,
        reanalyze_ratio=0.2,
        replay_ratio=0.022,
        learning_rate=2e-3,
        final_learning_rate_share=0.05,
        decay_steps=400_000,
        eval_freq=3_000,
    ),
)

create_config = EasyDict(
    env=dict(type="highway", import_names=["zoo.policy_testing.highway.env"]),
    policy=dict(type="gumbel_muzero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
