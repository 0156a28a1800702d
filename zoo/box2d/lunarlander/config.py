"""Land LunarLander-v3, or LunarLanderContinuous-v3 as `env.env_id`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/lunarlander",
    max_env_step=99_000,
    env=dict(stop_value=240, collector_env_num=8, evaluator_env_num=100, n_evaluator_episode=20),
    policy=dict(
        model=dict(value_head_hidden_channels=[128], policy_head_hidden_channels=[64]),
        action_repeat=4,
        discount_factor=0.97,
        td_lambda=0.5,
        target_update_theta=0.2,
        num_simulations=4,
        reanalyze_ratio=0.25,
        replay_ratio=0.15,
        fixed_temperature_value=0.3,
        random_collect_steps=5_000,
        longest_random_hold=3,
        eps=dict(eps_greedy_exploration_in_collect=True, start=0.3, end=0, decay=20_000),
        initial_reward_floor=-20,  # a lander that fears a crash from the start learns to hover
        decay_steps=95_000,
        eval_freq=1_500,
    ),
)

create_config = EasyDict(
    env=dict(type="lunarlander", import_names=["zoo.box2d.lunarlander.envs.lunarlander_env"]),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
