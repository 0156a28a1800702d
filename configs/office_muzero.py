"""Gumbel MuZero on Office's four errands, with counterfactuals: `python -m zoo train configs/office_muzero.py`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/office_muzero",
    max_env_step=100_000,
    env=dict(one_hot=True, stop_value=1, collect_max_episode_steps=200, eval_max_episode_steps=100, n_test_episode=20),
    policy=dict(
        use_counterfactuals=True,
        model=dict(hidden_size=96, latent_state_dim=32, value_limit=5, reward_unit=0.1),
        exploration_bonus=0.5,  # random play finds the office about twice in 100,000 steps
        longest_random_hold=1,
        eps=dict(start=0.2, end=0.1),
        discount_factor=0.93,
        eval_freq=250,
    ),
)

create_config = EasyDict(env=dict(type="rm_office"), policy=dict(type="gumbel_muzero"))
