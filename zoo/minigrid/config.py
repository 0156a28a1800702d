"""Solve MiniGrid-DoorKey-5x5-v0, or any MiniGrid task as `env.env_id`."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/minigrid",
    max_env_step=150_000,
    env=dict(env_id="MiniGrid-DoorKey-5x5-v0", stop_value=0.9, evaluator_env_num=50, n_evaluator_episode=10),
    policy=dict(
        random_collect_steps=20_000, longest_random_hold=1, replay_ratio=0.125, discount_factor=0.95, eval_freq=625
    ),
)

create_config = EasyDict(
    env=dict(type="minigrid_lightzero", import_names=["zoo.minigrid.envs.minigrid_lightzero_env"]),
    policy=dict(type="gumbel_muzero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
