"""Learn Gomoku on a 6 by 6 board in self-play."""

from easydict import EasyDict

main_config = EasyDict(
    exp_name="runs/gomoku",
    max_env_step=520_000,
    env=dict(
        stop_value=None, prob_expert_agent=0.2, collector_env_num=128, evaluator_env_num=50, n_evaluator_episode=30
    ),
    policy=dict(
        model=dict(num_channels=16, num_res_blocks=2),
        use_symmetries=True,
        eval_num_simulations=200,
        td_steps=3,  # most games are drawn, and their results alone teach slowly
        discount_factor=0.95,
        replay_buffer_size=60_000,
        decay_steps=520_000,
        eval_freq=4_200,
    ),
)

create_config = EasyDict(
    env=dict(type="gomoku", import_names=["zoo.board_games.gomoku.envs.gomoku_env"]),
    policy=dict(type="gumbel_alphazero"),
)

if __name__ == "__main__":
    from lzero_ext.cli import run_preset

    run_preset(main_config, create_config)
