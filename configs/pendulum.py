"""Any gymnasium id with Box spaces needs no code: `python -m zoo train configs/pendulum.py`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/pendulum",
    max_env_step=15_000,
    env=dict(env_id="Pendulum-v1"),
    policy=dict(decay_steps=15_000),
)

create_config = EasyDict(env=dict(type="gymnasium"), policy=dict(type="sampled_gumbel_muzero"))
