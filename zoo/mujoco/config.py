"""Train Hopper-v5, or any MuJoCo robot as `env.env_id`, with the defaults that its frame rate gives."""

from easydict import EasyDict

main_config = EasyDict(exp_name="runs/mujoco")

create_config = EasyDict(
    env=dict(type="mujoco_lightzero", import_names=["zoo.mujoco.envs.mujoco_lightzero_env"]),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
