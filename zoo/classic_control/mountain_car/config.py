"""Drive MountainCar-v0 to its flag."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/mountain_car",
    max_env_step=200_000,
    env=dict(stop_value=-120, evaluator_env_num=100, n_evaluator_episode=20),
    policy=dict(action_repeat=4, random_collect_steps=30_000, replay_ratio=0.06, eval_freq=625),
)

create_config = EasyDict(
    env=dict(type="mountain_car_lightzero", import_names=["zoo.classic_control.mountain_car.envs.mtcar_lightzero_env"]),
    policy=dict(type="gumbel_muzero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
