"""The walker on stairs, stumps and pits: `python -m zoo train configs/walker_hardcore.py`."""

from easydict import EasyDict

from lzero_ext.utils.config import merge
from zoo.box2d.bipedalwalker import config as walker

main_config = EasyDict(
    merge(
        walker.main_config,
        dict(
            exp_name="runs/walker_hardcore",
            max_env_step=1_000_000,
            env=dict(env_type="hardcore", collect_max_episode_steps=1_200, reward_floor=-35, n_evaluator_episode=40),
            policy=dict(
                model=dict(hidden_size=192, latent_state_dim=96, num_encoder_layers=2, value_limit=130),
                discount_factor=0.98,
                td_lambda=0.5,
                initial_reward_floor=-3,
                final_sigma=0.35,
                eps=dict(start=0.1, end=0.02, decay=700_000),
                replay_ratio=0.1,
                learning_rate=1.2e-3,
                final_learning_rate_share=0.05,
                decay_steps=1_000_000,
                average_update_theta=0.002,
                eval_freq=10_000,
            ),
        ),
    )
)

create_config = walker.create_config
