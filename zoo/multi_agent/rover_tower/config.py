"""Four towers learn to guide four rovers, with MAAC."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/rover_tower",
    max_env_step=300_000,
    env=dict(collector_env_num=50, evaluator_env_num=100, n_evaluator_episode=500, n_test_episode=2_000),
    policy=dict(eval_freq=1_500),
)

create_config = EasyDict(
    env=dict(type="multi_speaker_listener", import_names=["zoo.multi_agent.envs"]),
    env_manager=dict(type="vector"),
    policy=dict(type="maac"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
