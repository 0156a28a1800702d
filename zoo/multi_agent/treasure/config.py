"""Six collectors and two deposits learn to gather treasure, with MAAC."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/treasure",
    max_env_step=360_000,
    env=dict(evaluator_env_num=10, n_evaluator_episode=10, n_test_episode=50),
    policy=dict(
        share_weights=True,
        action_repeat=4,
        discount_factor=0.8,
        entropy_weight=0.02,
        learning_rate=1e-3,
        weight_decay=3e-4,
        replay_ratio=0.05,
        eval_freq=2_000,
    ),
)

create_config = EasyDict(
    env=dict(type="fullobs_collect_treasure", import_names=["zoo.multi_agent.envs"]),
    policy=dict(type="maac"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
