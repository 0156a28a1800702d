"""Learn Connect4 in self-play."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/connect4",
    max_env_step=600_000,
    env=dict(stop_value=None, collector_env_num=256, evaluator_env_num=50, n_evaluator_episode=30),
    policy=dict(
        model=dict(num_channels=24),
        num_simulations=16,
        eval_num_simulations=800,
        use_symmetries=True,
        td_steps=4,  # a game's result says little of its early moves
        discount_factor=0.98,
        fixed_temperature_value=0.7,
        replay_buffer_size=80_000,
        replay_ratio=0.03,
        decay_steps=600_000,
        eval_freq=9_000,
    ),
)

create_config = EasyDict(
    env=dict(type="connect4", import_names=["zoo.board_games.connect4.envs.connect4_env"]),
    policy=dict(type="gumbel_alphazero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
