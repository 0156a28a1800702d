import functools
import io
import json

import numpy as np
import pytest
import torch

from lzero_ext import load
from lzero_ext.algorithms.base import get_algorithm
from lzero_ext.algorithms.muzero.planner import Planner, Roots
from lzero_ext.algorithms.muzero.sampling import apply_symmetry
from lzero_ext.algorithms.muzero.spec import create_spec
from lzero_ext.algorithms.muzero.targets import SequenceBatch
from lzero_ext.entry import train_alphazero
from zoo.board_games import bots
from zoo.board_games.connect4.envs.connect4_env import Connect4Env
from zoo.board_games.gomoku.envs.gomoku_env import GomokuEnv
from zoo.board_games.tictactoe.envs.tictactoe_env import TicTacToeEnv
from zoo.cli import main

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


@functools.cache
def get_minimax_values(cells, player):
    """The result of each legal move at TicTacToe, for the player who makes it."""
    results = {}
    for move in (cell for cell in range(9) if not cells[cell]):
        next_cells = (*cells[:move], player, *cells[move + 1 :])
        won = any(all(next_cells[cell] == player for cell in line) for line in LINES)
        results[move] = 1 if won else -max(get_minimax_values(next_cells, 3 - player).values(), default=0)
    return results


def sample_positions(env, games):
    """The obs before each move of some random games."""
    env.seed(0)
    for _ in range(games):
        obs, done = env.reset(), False
        while not done:
            yield obs
            obs, _, done, _ = env.step(env.random_action())


def has_line(board, player, length):
    diagonals = [grid.diagonal(k) for grid in (board, board[::-1]) for k in range(-20, 20)]
    return any(str(player) * length in "".join(map(str, line)) for line in [*board, *board.T, *diagonals])


@pytest.mark.parametrize(("cls", "length"), [(TicTacToeEnv, 3), (Connect4Env, 4), (GomokuEnv, 5)])
@pytest.mark.parametrize("channel_last", [False, True])
def test_games_end_on_a_line_and_the_simulator_matches_the_env(cls, length, channel_last):
    env, results = cls({"channel_last": channel_last}), set()
    env.seed(0)
    for _ in range(25):
        obs, done = env.reset(), False
        while not done:
            action, mover = env.random_action(), obs["to_play"]
            root = env.simulator.get_states({"observation": obs["observation"].reshape(1, -1)})
            assert (root.action_mask[0].tolist(), root.to_play[0]) == (obs["action_mask"].tolist(), mover)
            step = env.simulator.step(root.state, action)
            predicted = env.simulator.observe(step.state)["observation"], *step[1:5]
            obs, reward, done, info = env.step(action)
            won = has_line(env.board, mover, length)
            assert (reward, done, obs["to_play"]) == (won, won or env.board.all(), 3 - mover)
            actual = obs["observation"].ravel().tolist(), obs["to_play"], obs["action_mask"].tolist(), reward, done
            assert tuple(part[0].tolist() for part in predicted) == actual
        assert info["eval_episode_return"] == won * (3 - 2 * mover)
        assert env.get_done_winner() == (True, mover if won else -1)
        results.add(info["eval_episode_return"])
    assert {1, -1} <= results


@pytest.mark.parametrize(("cls", "count"), [(TicTacToeEnv, 8), (Connect4Env, 2), (GomokuEnv, 8)])
@pytest.mark.parametrize("channel_last", [False, True])
def test_symmetries_commute_with_the_simulator(cls, count, channel_last):
    env = cls({"channel_last": channel_last})
    env.seed(0)
    history, actions, done = [env.reset()], [], False
    while not done:
        actions.append(env.random_action().item())
        obs, _, done, _ = env.step(actions[-1])
        history.append(obs)
    frames, masks = (np.array([obs[key].ravel() for obs in history]) for key in ("observation", "action_mask"))
    batch = SequenceBatch(**dict.fromkeys(SequenceBatch._fields))._replace(
        observation={"observation": np.stack([frames[:-1], frames[1:]])},
        action_mask=np.stack([masks[:-1], masks[1:]]),
        action=np.array([actions]),
        policy_target=np.eye(env.actions.size)[None, actions],
        bootstrap_mask=masks[None, 1:],
    )
    games = [apply_symmetry(batch, symmetry) for symmetry in env.simulator.get_symmetries()]
    assert len({game.observation["observation"].tobytes() for game in games}) == count
    for game in games:
        observations, next_observations = game.observation["observation"]
        root = env.simulator.get_states({"observation": observations})
        step = env.simulator.step(root.state, game.action[0])
        np.testing.assert_array_equal(env.simulator.observe(step.state)["observation"], next_observations)
        np.testing.assert_array_equal(root.action_mask, game.action_mask[0])
        np.testing.assert_array_equal(step.action_mask, game.bootstrap_mask[0])
        np.testing.assert_array_equal(game.policy_target.argmax(-1), game.action)


def test_an_observation_is_the_movers_view_of_a_hand_worked_position():
    env = Connect4Env()
    env.reset()
    obs = [env.step(column) for column in (3, 3, 0)][-1].obs
    assert np.argwhere(obs["observation"][:2]).tolist() == [[0, 4, 3], [1, 5, 0], [1, 5, 3]]
    assert (obs["observation"][2] == 2).all()
    assert (obs["board"][35:], obs["current_player_index"], env.next_player) == ([1, 0, 0, 1, 0, 0, 0], 1, 1)
    next_env = env.simulate_action(6)
    assert (next_env.board[5, 6], next_env.current_player, env.board[5, 6]) == (2, 1, 0)
    raw, scaled = (env := TicTacToeEnv()).current_state()
    assert (raw[2, 0, 0], scaled[2, 0, 0], env.action_to_string(5)) == (1, 0.5, "Play row 2, column 3")


def test_the_last_move_of_a_draw_can_be_simulated():
    env = TicTacToeEnv()
    env.reset(init_state=[1, 2, 1, 1, 2, 2, 2, 1, 0])
    assert env.simulate_action(8).get_done_winner() == (True, -1)


def test_evaluation_is_against_the_bot_and_in_the_agents_view():
    env = TicTacToeEnv(TicTacToeEnv.create_evaluator_env_cfg({})[0])
    for first, stones in ((0, [1, 0, 0, 2, 2, 0, 1, 0, 0]), (1, [2, 0, 0, 1, 1, 0, 2, 0, 0])):
        assert env.reset(first, stones)["to_play"] == -1
        _, reward, done, info = env.step(8)
        assert (reward, done, info["eval_episode_return"]) == (-1, True, -1)


def test_bad_moves_positions_and_keys_are_refused():
    env = TicTacToeEnv()
    env.reset(init_state=[[1, 2, 1], [2, 1, 2], [0, 0, 0]])
    with pytest.raises(ValueError, match=r"legal ones are \[6, 7, 8\]"):
        env.step(0)
    with pytest.raises(ValueError, match="init_state"):
        env.reset(init_state=[3] * 9)
    with pytest.raises(ValueError, match="above an empty cell"):
        Connect4Env().reset(init_state=[1] + [0] * 41)
    with pytest.raises(ValueError, match="only one of"):
        TicTacToeEnv({"prob_random_agent": 0.1, "prob_expert_agent": 0.1})


def test_a_replaced_move_is_reported_so_that_the_right_one_is_stored():
    env = TicTacToeEnv({"prob_expert_agent": 1.0})
    env.reset(init_state=[1, 1, 0, 2, 2, 0, 0, 0, 0])
    assert env.step(8).info["played_action"] == 2


def test_alpha_beta_is_minimax_and_monte_carlo_comes_close():
    env, rng, mistakes = TicTacToeEnv(), np.random.default_rng(0), []
    for obs in sample_positions(env, 15):
        values, position = (
            get_minimax_values(tuple(obs["board"].ravel()), obs["to_play"]),
            (obs["board"], obs["to_play"]),
        )
        assert bots.score_with_alpha_beta(env.cfg.game, *position, 9)[list(values)].tolist() == list(values.values())
        mistakes.append(values[bots.score_with_uct(env.cfg.game, *position, 1000, rng).argmax()] < max(values.values()))
    assert np.mean(mistakes) < 0.03


@pytest.mark.parametrize(
    ("cls", "bot"), [(Connect4Env, "rule"), (GomokuEnv, "v0"), (GomokuEnv, "v1"), (GomokuEnv, "alpha_beta_pruning")]
)
def test_bots_take_a_win_or_else_block_one(cls, bot):
    env = cls({"bot_action_type": bot})
    board, length = np.zeros(env.cfg.game[:2], int), env.cfg.game.line - 1
    board[-length:, 0] = 1
    env.reset(1, board)
    assert env.simulate_action(env.bot_action()).board[-length - 1, 0] == 2
    board[-length:, 5] = 2
    env.reset(1, board)
    assert env.simulate_action(env.bot_action()).get_done_winner() == (True, 2)


@pytest.mark.parametrize("name", ["alphazero", "gumbel_alphazero"])
@pytest.mark.parametrize("player", [1, 2])
@pytest.mark.parametrize(("stones", "move"), [("mm.oo....", 2), ("m..oo...m", 5)], ids=["win", "block"])
def test_with_the_true_rules_an_untrained_agent_wins_and_blocks(name, player, stones, move):
    env, cfg = TicTacToeEnv(), get_algorithm(name).parse_config({"type": name, "num_simulations": 300})
    spec = create_spec(env, cfg)
    model = spec.create_model()
    obs = env.reset(player - 1, [{"m": player, "o": 3 - player, ".": 0}[stone] for stone in stones])
    assert model.dynamics is None
    assert (
        Planner(model, cfg, spec.parts, env.simulator).act(Roots({"observation": obs["observation"].reshape(1, -1)}))
        == move
    )


def train_self_play(directory, name, steps, **policy):
    env = {"collector_env_num": 64, "stop_value": None, "n_test_episode": 5}
    policy = {"batch_size": 64, "model": {"model_type": "mlp", "hidden_size": 64}, "num_simulations": 12, **policy}
    configs = [
        {"exp_name": directory, "env": env, "policy": policy},
        {"env": {"type": "tictactoe"}, "policy": {"type": name}},
    ]
    return train_alphazero(configs, max_env_step=steps)


@pytest.mark.parametrize("name", ["alphazero", "gumbel_alphazero", "gumbel_muzero"])
def test_self_play_teaches_the_policy_alone_to_play_well_on_both_sides(name, tmp_path, capsys):
    """In positions where the move matters, a random one is right about a third of the time."""
    learned = {"ssl_loss_weight": 0.5, "decoder_loss_weight": 0, "longest_random_hold": 1, "replay_ratio": 0.12}
    learned |= {"td_lambda": 0, "eps": {"start": 0.5, "end": 0.3}, "learning_rate": 0.006}
    keys = {**learned, "num_simulations": 4} if name == "gumbel_muzero" else {"replay_ratio": 0.06}
    model = train_self_play(tmp_path, name, 36_000 if name == "gumbel_muzero" else 18_000, **keys).ema_model
    is_optimal = {1: [], 2: []}
    for obs in sample_positions(TicTacToeEnv(), 150):
        values = get_minimax_values(tuple(obs["board"].ravel()), obs["to_play"])
        if len(set(values.values())) > 1:
            logits = model.initial_inference({"observation": torch.from_numpy(obs["observation"].reshape(1, -1))})[1][0]
            is_optimal[obs["to_play"]].append(
                values[max(values, key=lambda move: logits[move])] == max(values.values())
            )
    assert min(map(np.mean, is_optimal.values())) > 0.55
    assert "losses against the v0 bot" in capsys.readouterr().out
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["eval_wins"] + last["eval_draws"] + last["eval_losses"] == last["eval_episodes"]


def test_a_person_plays_in_the_terminal_and_is_asked_again_after_invalid_input(tmp_path, monkeypatch, capsys):
    train_self_play(tmp_path, "alphazero", 64, eval_num_simulations=200)
    assert load(tmp_path).spec.game["type"] == "tictactoe"
    cells = "".join(f" {row}, {column} \r\n" for row in (1, 2, 3) for column in (1, 2, 3))
    monkeypatch.setattr("sys.stdin", io.StringIO("x\n\n4 1\n" + cells))
    main(["play", str(tmp_path), "--second"])
    output = capsys.readouterr().out
    assert output.count("Type a row and a column") == 3
    assert output.endswith("The agent wins.\n")
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    main(["play", str(tmp_path)])
    assert "You left the game." in capsys.readouterr().out


def test_play_refuses_a_run_of_something_else(root, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["play", str(root / "tests/stored/format1")])
    assert "did not train on a board game" in capsys.readouterr().err
