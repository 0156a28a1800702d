"""DI-engine's PPO on the walker: `python -m zoo train configs/walker_ppo.py`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/walker_ppo",
    max_env_step=400_000,
    env=dict(collect_max_episode_steps=600),
    policy=dict(
        eval_freq=1_500,
        model=dict(encoder_hidden_size_list=[64, 64], share_encoder=False),
        learn=dict(batch_size=256, learning_rate=1e-3),
    ),
)

create_config = EasyDict(env=dict(type="bipedalwalker"), policy=dict(type="ppo"))
