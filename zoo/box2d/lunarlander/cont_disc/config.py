"""Land the continuous lander with its throttles on a grid."""

from easydict import EasyDict

from zoo.box2d.lunarlander import config as lander

main_config = EasyDict(lander.main_config, exp_name="runs/lunarlander_cont_disc", max_env_step=150_000)

create_config = EasyDict(
    env=dict(type="lunarlander_cont_disc", import_names=["zoo.box2d.lunarlander.envs.lunarlander_cont_disc_env"]),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
