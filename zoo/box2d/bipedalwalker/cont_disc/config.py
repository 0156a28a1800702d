"""Train the walker with its motors on a grid."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/walker_cont_disc",
    max_env_step=200_000,
    env=dict(each_dim_disc_size=3, collect_max_episode_steps=600),
    policy=dict(action_repeat=2, random_collect_steps=8_000, replay_ratio=0.125, longest_random_hold=3),
)

create_config = EasyDict(
    env=dict(type="bipedalwalker_cont_disc", import_names=["zoo.box2d.bipedalwalker.envs.bipedalwalker_cont_disc_env"]),
    policy=dict(type="gumbel_muzero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
