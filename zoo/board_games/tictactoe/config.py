"""Learn TicTacToe in self-play."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/tictactoe",
    max_env_step=30_000,
    env=dict(stop_value=None, collector_env_num=128, evaluator_env_num=100),
    policy=dict(num_simulations=24, eval_num_simulations=400, eval_freq=10_000, model=dict(model_type="mlp")),
)

create_config = EasyDict(
    env=dict(type="tictactoe", import_names=["zoo.board_games.tictactoe.envs.tictactoe_env"]),
    policy=dict(type="alphazero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
