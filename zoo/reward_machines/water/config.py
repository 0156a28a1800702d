"""Touch Water's balls in a strict order, with deep CRM."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/water",
    max_env_step=300_000,
    # Every episode of a greedy agent is the same.
    env=dict(env_id="Water-single-M0-v0", n_evaluator_episode=1, n_test_episode=1),
    policy=dict(
        action_repeat=4,
        discount_factor=0.98,
        hidden_size=192,
        num_layers=3,
        replay_ratio=0.03,
        epsilon=0.1,
        epsilon_decay=40_000,
        eval_freq=1_000,
    ),
)

create_config = EasyDict(
    env=dict(type="rm_water", import_names=["zoo.reward_machines.envs.adapter"]),
    policy=dict(type="deep_crm"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
