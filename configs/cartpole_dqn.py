"""DI-engine's DQN on CartPole: `python -m zoo train configs/cartpole_dqn.py`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/cartpole_dqn",
    max_env_step=60_000,
    env=dict(env_id="CartPole-v1", stop_value=475, collector_env_num=8, n_evaluator_episode=20),
    policy=dict(
        discount_factor=0.98,
        eval_freq=500,
        collect=dict(n_sample=32),
        learn=dict(update_per_collect=8),
        other=dict(replay_buffer=dict(replay_buffer_size=50_000), eps=dict(decay=5_000)),
    ),
)

create_config = EasyDict(env=dict(type="cartpole_lightzero"), policy=dict(type="dqn"))
