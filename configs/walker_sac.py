"""DI-engine's SAC on the walker: `python -m zoo train configs/walker_sac.py`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/walker_sac",
    max_env_step=300_000,
    env=dict(collector_env_num=8, collect_max_episode_steps=600),
    policy=dict(
        model=dict(actor_head_hidden_size=128, critic_head_hidden_size=128),
        collect=dict(n_sample=64),
        learn=dict(
            update_per_collect=16,
            batch_size=128,
            discount_factor=0.98,
            target_theta=0.02,
            alpha=0.02,
            learning_rate_q=1e-3,
            learning_rate_policy=1e-3,
        ),
    ),
)

create_config = EasyDict(env=dict(type="bipedalwalker"), policy=dict(type="sac"))
