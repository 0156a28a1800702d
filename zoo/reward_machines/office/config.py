"""Learn Office's four tasks at once, with tabular CRM."""

from easydict import EasyDict

main_config = EasyDict(exp_name="runs/office", max_env_step=100_000)

create_config = EasyDict(
    env=dict(type="rm_office", import_names=["zoo.reward_machines.envs.adapter"]),
    policy=dict(type="crm"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
