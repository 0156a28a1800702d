"""Run HalfCheetah past five marks, with deep HRM."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/cheetah",
    max_env_step=500_000,
    env=dict(n_evaluator_episode=10),
    policy=dict(
        action_repeat=3,
        discount_factor=0.99,
        r_max=1000,
        reward_unit=100,
        hidden_size=128,
        batch_size=128,
        replay_ratio=0.05,
        random_collect_steps=30_000,
        epsilon=0.0,
        epsilon_decay=50_000,
        action_noise=0.3,
    ),
)

create_config = EasyDict(
    env=dict(type="rm_cheetah", import_names=["zoo.reward_machines.envs.adapter"]),
    policy=dict(type="deep_hrm"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
