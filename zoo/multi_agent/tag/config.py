"""Three adversaries learn to catch a quicker prey, with MAAC."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/tag",
    max_env_step=600_000,
    env=dict(n_evaluator_episode=100, n_test_episode=500),
    policy=dict(
        share_weights=True,
        action_repeat=3,
        discount_factor=0.8,
        entropy_weight=0.03,
        replay_ratio=0.025,
        eval_freq=1_500,
    ),
)

create_config = EasyDict(
    env=dict(type="simple_tag", import_names=["zoo.multi_agent.envs"]),
    policy=dict(type="maac"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
