"""The walker in 35,000 steps, which is not enough on every seed. Many more evaluations choose its checkpoint."""

from easydict import EasyDict

from lzero_ext.utils.config import merge
from zoo.box2d.bipedalwalker import config as walker

main_config = EasyDict(
    merge(
        walker.main_config,
        dict(
            exp_name="runs/walker_few_steps",
            max_env_step=35_000,
            env=dict(n_evaluator_episode=20),
            policy=dict(replay_ratio=0.125, random_collect_steps=3_000, decay_steps=48_000, eval_freq=200),
        ),
    )
)

create_config = walker.create_config
