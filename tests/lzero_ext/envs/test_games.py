"""Users' games, OpenSpiel's and PettingZoo's: from their rules to a match."""

import functools
import io
import itertools
import math
import operator
import re
import runpy

import numpy as np
import pyspiel
import pytest
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.rps import rps
from pettingzoo.classic.tictactoe import tictactoe

from lzero_ext import Game, evaluate, load, train
from lzero_ext.algorithms.base import get_algorithm
from lzero_ext.algorithms.muzero.agent import MuZeroAgent
from lzero_ext.algorithms.muzero.spec import create_spec
from lzero_ext.api import register_temporarily
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.object_simulator import create_simulator
from lzero_ext.envs.symmetries import find_symmetries
from lzero_ext.errors import UserError
from lzero_ext.tools.opponents import MCTSOpponent, estimate_elo

SHORT_RUN = [
    *("env.collector_env_num=8", "env.n_evaluator_episode=2", "env.n_test_episode=2", "policy.use_second_core=false"),
    *("policy.num_simulations=4", "policy.eval_num_simulations=4", "policy.batch_size=16"),
]


def create_env(source, **kwargs):
    with register_temporarily(source) as env_id:
        return GymnasiumEnv({"env_id": env_id, "kwargs": kwargs, "shares_state": True})


def create_untrained_agent(env, simulation_count, name="gumbel_alphazero"):
    spec = create_spec(env, get_algorithm(name).parse_config({"type": name, "num_simulations": simulation_count}))
    return MuZeroAgent(spec.create_model(), spec, spec.create_simulator())


@pytest.fixture
def nim_file(root, tmp_path):
    """The manual's own example."""
    path = tmp_path / "nim.py"
    path.write_text(re.search(r"```python\n(.*?)```", (root / "docs/games.md").read_text(), re.DOTALL)[1])
    return path


def test_nim_is_played_perfectly_in_every_winning_position(nim_file, tmp_path):
    nim = runpy.run_path(nim_file)["Nim"]
    policy = {"use_second_core": False, "replay_buffer_size": 3_000, "td_steps": 1, "eval_freq": 10_000}
    env = {"n_evaluator_episode": 1, "n_test_episode": 1}
    agent = train(nim, {"exp_name": tmp_path / "run", "max_env_step": 12_000, "env": env, "policy": policy})
    piles = itertools.product(range(3), range(5), range(6))
    games = [nim(each) for each in piles if functools.reduce(operator.xor, each)]
    for game, action in zip(games, agent.act_batch(games), strict=True):
        game.apply_action(action)
    assert [game.piles for game in games if functools.reduce(operator.xor, game.piles)] == []
    metrics = evaluate(tmp_path / "run", env=nim, opponent="random", episodes=6, simulations=16).metrics
    assert metrics["wins"] >= 3 == metrics["wins"] + metrics["losses"] - 3  # it wins whenever it starts


class Gamble(Game):
    """Player 0 takes 0.25, or rolls: a 1 ends the game at -1, and else an extra turn chooses between -1 and `prize`."""

    action_count = 2

    def __init__(self, prize=1.0):
        self.prize, self.phase, self.score = prize, "start", 0.0

    def get_player(self):
        return int(self.phase == "reply")

    def get_legal_actions(self):
        return [] if self.phase == "end" else [0, 1]

    def get_chance_outcomes(self):
        return [(1, 0.25), (2, 0.75)] if self.phase == "roll" else []

    def apply_action(self, action):
        self.phase, self.score = {
            "start": [("reply", 0), ("roll", 0)],
            "reply": [("end", 0.25), ("end", 1)],
            "roll": [None, ("end", -1), ("extra", 0)],
            "extra": [("end", -1), ("end", self.prize)],
        }[self.phase][action]

    def get_observation(self):
        return [self.phase == phase for phase in ("start", "reply", "extra")]

    def get_score(self):
        return self.score


@pytest.mark.parametrize("name", ["alphazero", "gumbel_alphazero"])
@pytest.mark.parametrize(("prize", "best_action"), [(1.0, 1), (0.3, 0)])
def test_chance_nodes_and_extra_turns_agree_with_expectimax(name, prize, best_action):
    analysis = create_untrained_agent(create_env(Gamble), 400, name).analyze(Gamble(prize))
    assert analysis.action == best_action
    assert analysis.q_values[best_action] == pytest.approx(max(0.25, 0.75 * prize - 0.25), abs=0.12)


@pytest.mark.parametrize(
    ("name", "parameters"), [("dots_and_boxes", {}), ("othello", {}), ("pig", {"winscore": 10}), ("catch", {})]
)
def test_an_openspiel_episode_matches_openspiel(name, parameters):
    env = create_env(f"openspiel:{name}", **parameters)
    env.seed(0)
    obs, done, first_player_return = env.reset(), False, 0.0
    state = pyspiel.load_game(name, parameters).new_initial_state()
    while not done:
        for action in env.gym_env.unwrapped.game._state.history()[len(state.history()) :]:
            state.apply_action(action)
        player, tensor = state.current_player(), state.observation_tensor()
        assert obs["to_play"] == (player + 1 if state.num_players() == 2 else -1)
        assert obs["action_mask"].tolist() == state.legal_actions_mask()
        assert obs["observation"].ravel()[: len(tensor)].tolist() == tensor
        assert (obs["observation"].ravel()[len(tensor) :] == player).all()
        obs, reward, done, info = env.step(env.random_action())
        first_player_return += (1 - 2 * player) * reward.item()
    assert first_player_return == info["eval_episode_return"] == env.gym_env.unwrapped.game._state.returns()[0]


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("openspiel:tic_tac_toe", 8),
        ("openspiel:othello", 4),  # the other four swap the colors of the first stones
        ("openspiel:connect_four", 2),
        ("openspiel:nim", 1),
        (connect_four.env, 2),
    ],
)
def test_a_boards_symmetries_are_found(source, count):
    symmetries = find_symmetries(create_env(source))
    assert len({tuple(symmetry.observation) for symmetry in symmetries}) == len(symmetries) == count


def test_an_openspiel_run_resumes_exactly_and_its_agent_takes_a_state(zoo, tmp_path):
    command = ["train", "openspiel:pig", "env.kwargs.winscore=10", *SHORT_RUN, "policy.random_collect_steps=40"]
    command += ["policy.decay_steps=200", "policy.eps.decay=100", "policy.average_update_theta=0.5"]
    assert zoo(*command, "max_env_step=200", "exp_name=whole")[0] == 0
    assert zoo(*command, "max_env_step=96", "exp_name=parts")[0] == 0
    assert zoo("train", "parts", "--resume", "max_env_step=200")[0] == 0
    whole, parts = (load(tmp_path / name, checkpoint="latest") for name in ("whole", "parts"))
    for name, weights in whole.model.state_dict().items():
        np.testing.assert_array_equal(weights, parts.model.state_dict()[name])
    state = pyspiel.load_game("pig(winscore=10)").new_initial_state()
    assert whole.act(state) in state.legal_actions()
    assert state.history() == []
    with pytest.raises(UserError, match="chance node"):
        whole.act(state.child(0))
    assert "Elo difference" in zoo("eval", "whole", "--opponent", "parts", "--episodes", 2)[1]
    assert zoo("watch", "whole", "--search")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("openspiel:kuhn_poker", "imperfect information"),
        ("openspiel:oshi_zumo", "simultaneous moves"),
        ("openspiel:pig env.kwargs.players=3", "more than two players"),
        ("openspiel:efg_game env.kwargs.filename=game.efg", "not supported"),
        ("openspiel:otello", "did you mean openspiel:othello"),
        ("openspiel:breakthrough(rows=6)", "env.kwargs.rows=6"),
        ("openspiel:breakthrough env.kwargs.row=6", "are columns, rows"),
        ("openspiel:breakthrough env.kwargs.rows=six", "cannot be loaded"),
        ("openspiel:nim policy.reanalyze_ratio=0.5", "reanalyze_ratio should be 0"),
        ("openspiel:nim env.manager.type=subprocess", "env.manager.type=base"),
        ("openspiel:nim policy.type=ppo", "does not support"),
    ],
)
def test_what_cannot_be_searched_is_refused_by_name(arguments, message, zoo, tmp_path):
    status, output = zoo("train", *arguments.split())
    assert (status, message in output, list(tmp_path.iterdir())) == (2, True, []), output


class Cooperative(tictactoe.raw_env):
    def step(self, action):
        super().step(action)
        self.rewards = {agent: abs(reward) for agent, reward in self.rewards.items()}


class HiddenTrap(tictactoe.raw_env):
    """One cell, which neither player sees, ends the game in a draw."""

    def reset(self, seed=None, options=None):
        super().reset()
        self.trap = np.random.default_rng(seed).integers(9)

    def step(self, action):
        super().step(action)
        if action == self.trap:
            self.terminations = dict.fromkeys(self.agents, True)


class SharedState(Gamble):
    def copy(self):
        return self if self.phase != "start" else super().copy()


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (rps.env, "simultaneous moves"),
        (Cooperative, "general-sum"),
        (HiddenTrap, "imperfect information"),
        (SharedState, r"copy\(\) must share nothing"),
    ],
)
def test_a_users_game_that_cannot_be_searched_is_refused_by_name(factory, message, tmp_path):
    with pytest.raises(UserError, match=message):
        train(factory, {"exp_name": tmp_path / "run"})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("module", "moves", "best_move"), [(tictactoe, [0, 3, 8, 4], 5), (connect_four, [0, 6, 0, 6, 0], 0)]
)
def test_the_search_of_an_aec_env_blocks_a_win_and_leaves_it_unchanged(module, moves, best_move):
    """Connect Four is an `EzPickle`, whose deep copy is an empty board."""
    agent, env = create_untrained_agent(create_env(module.env), 200), module.env()
    env.reset()
    for move in moves:
        env.step(move)
    board = env.last()[0]["observation"]
    assert agent.act(env) == best_move
    np.testing.assert_array_equal(env.last()[0]["observation"], board)


@pytest.mark.parametrize(("moves", "best_move"), [([0, 3, 1, 4], 2), ([0, 3, 8, 4], 5), ([0, 4, 1], 2)])
def test_the_mcts_opponent_wins_and_blocks(moves, best_move):
    env = create_env("openspiel:tic_tac_toe")
    env.reset()
    obs = [env.step(move) for move in moves][-1].obs
    assert MCTSOpponent(create_simulator(env), 300, seed=0).forward({0: obs})[0]["action"] == best_move


def test_elo_follows_its_definition_and_wilsons_interval():
    elo, low, high = estimate_elo([1] * 70 + [0] * 10 + [-1] * 20)
    scores = [1 / (1 + 10 ** (-rating / 400)) for rating in (elo, low, high)]
    assert scores == pytest.approx([0.75, 0.657, 0.825], abs=1e-3)
    assert estimate_elo([1] * 10)[::2] == (math.inf, math.inf)


def test_a_file_with_a_game_is_trained_matched_and_played(zoo, nim_file, monkeypatch):
    assert zoo("train", "nim.py", "max_env_step=64", *SHORT_RUN)[0] == 0
    run = ["runs/Nim", "--env", "nim.py"]
    output = zoo("eval", *run, "--opponent", "runs/Nim", "--episodes", 8)[1]
    assert "4 wins, 0 draws, 4 losses against runs/Nim" in output  # each opening is played from both sides
    assert "against MCTS with 5 rollouts" in zoo("eval", *run, "--opponent", "mcts:5", "--episodes", 2)[1]
    for opponent in ("mcts:0", "minimax"):
        assert zoo("eval", *run, "--opponent", opponent)[0] == 2
    monkeypatch.setattr("sys.stdin", io.StringIO("99\n" + " 0 \r\n5\n10\n" * 11))
    status, output = zoo("play", *run)
    assert (status, "'99' is not a legal move" in output) == (0, True)
    assert output.endswith("You win.\n" if output.rfind("Your move") > output.rfind("agent plays") else "agent wins.\n")


def test_the_zoos_boards_take_an_opponent_and_other_tasks_refuse_one(zoo, root):
    assert zoo("train", root / "zoo/board_games/tictactoe/config.py", "max_env_step=64", *SHORT_RUN)[0] == 0
    output = zoo("eval", "runs/tictactoe", "--opponent", "mcts", "--episodes", 6, "--simulations", 0)[1]
    assert int(re.search(r"(\d+) losses against MCTS", output)[1]) >= 4
    status, output = zoo("eval", root / "tests/stored/format1", "--opponent", "random")
    assert (status, "two players" in output) == (2, True)
