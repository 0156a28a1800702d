"""Learn TicTacToe in self-play, through a learned model."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/tictactoe_muzero",
    max_env_step=160_000,
    env=dict(stop_value=None, collector_env_num=128, evaluator_env_num=100, n_evaluator_episode=50),
    policy=dict(
        model=dict(model_type="mlp", value_head="action", value_limit=1, value_bins=3),
        num_simulations=10,
        eval_num_simulations=50,
        estimate_visits=1,
        discount_factor=1,
        num_unroll_steps=2,
        td_steps=1,
        td_lambda=0,  # a third of the moves are random, so later rewards say little of an action
        eps=dict(start=0.5, end=0.3),
        longest_random_hold=1,
        ssl_loss_weight=0.5,
        decoder_loss_weight=0,
        replay_ratio=0.05,
        decay_steps=160_000,
        eval_freq=10_000,
    ),
)

create_config = EasyDict(
    env=dict(type="tictactoe", import_names=["zoo.board_games.tictactoe.envs.tictactoe_env"]),
    policy=dict(type="muzero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
