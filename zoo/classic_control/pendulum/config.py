"""Swing Pendulum-v1 up."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/pendulum",
    max_env_step=10_000,
    env=dict(stop_value=-180, evaluator_env_num=100, n_evaluator_episode=20),
    policy=dict(eval_freq=2_000),
)

create_config = EasyDict(
    env=dict(type="pendulum_lightzero", import_names=["zoo.classic_control.pendulum.envs.pendulum_lightzero_env"]),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
