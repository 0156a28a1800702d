"""`python -m zoo check`, and the part of it that training makes, on files as users write them."""

import pytest

VALID_ENV = """
import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Text


class Mine(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}
    observation_space = Box(0, 9, (2,))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), float(action), False, self.time == 5, {}

    def observe(self):
        return np.array([self.time, self.np_random.random()])

    def render(self):
        return np.full((8, 8, 3), 40 * self.time, np.uint8)
"""
API_FAULTS = [
    ("self, *, seed=None, options=None", "self, seed=None", "define reset(self, *, seed=None, options=None)"),
    ("return self.observe(), {}", "return self.observe()", "reset should return (observation, info)"),
    ("False, self.time == 5", "self.time == 5", "step should return (observation, reward, terminated, truncated"),
    ("False, self.time == 5", "None, self.time == 5", "as True or False"),
    ("float(action)", "[1, 2]", "a reward is one number"),
    ("float(action)", "None", "a reward is one number"),
    ("(2,))", "(3,))", "has shape (3,): got shape (2,)"),
    ("(2,))", "(2,), np.uint8)", "make observation_space float32"),
    ("Box(0, 9, (2,))", "Text(3)", "TransformObservation"),
    ("Discrete(2)", "Box(-np.inf, np.inf, (1,))", "finite bounds"),
    ("    action_space = Discrete(2)\n", "", "needs an action_space"),
    (
        "self.observe(), {}",
        "self.observe(), {'action_mask': [1]}",
        "info['action_mask']: an action mask has shape (2,)",
    ),
    ("self.observe(), {}", "self.observe(), {'action_mask': [0, 0]}", "must allow at least one action"),
    ("(gymnasium.Env)", "", "one subclass of gymnasium.Env"),
    ("import gymnasium\n", "import gymnasium, nowhere\n", "not installed: nowhere"),
    ("np.uint8)\n", "np.uint8)\nimport lzero_ext\nlzero_ext.train('CartPole-v1')\n", 'if __name__ == "__main__"'),
]
ROLLOUT_FAULTS = [
    ("float(action)", "np.nan if self.time == 4 else 1", 2, "error: a reward is nan"),
    ("float(action)", "1 / (4 - self.time)", 2, 'mine.py", line 19, in step'),
    ("[self.time,", "[np.inf if self.time == 4 else 0,", 2, "error: an observation is not finite"),
    ("random()])", "random()])[self.time == 4:]", 2, "has shape (2,): got shape (1,)"),
    ("0, 9", "0, 3", 0, "warning: element 0 of the observation ranged from 0 to 5"),
    ("self.np_random", "np.random", 0, "warning: the same seed and actions gave another episode"),
    ("        super().reset(seed=seed)\n", "", 0, "warning: the same seed"),
    ("self.time == 5", "False", 0, "warning: no episode ended"),
    ("float(action)", "0", 0, "warning: every reward was 0"),
    ("self.time, self.np_random.random()", "1, 1", 0, "warning: the observation never changed"),
    ("(8, 8, 3)", "(8, 8)", 0, "warning: rendering failed"),
    ('["rgb_array"]', "[]", 0, "note: it cannot render"),
]


def write_env_file(directory, old="", new=""):
    assert old in VALID_ENV
    (directory / "mine.py").write_text(VALID_ENV.replace(old, new, 1))


@pytest.mark.parametrize("reward", ["float(action)", "np.array(action)", "np.float32([action])", "action == 1"])
def test_a_good_environment_passes(zoo, tmp_path, reward):
    write_env_file(tmp_path, "float(action)", reward)
    status, output = zoo("check", "mine.py")
    assert (status, "warning" in output, output.splitlines()[-1]) == (0, False, "user/Mine can be trained on.")
    assert "ended 600 episodes" in output


@pytest.mark.parametrize("source", ["BipedalWalker-v3", "Taxi-v4", "zoo/board_games/tictactoe/config.py"])
def test_ids_and_configs_pass(zoo, root, source):
    status, output = zoo("check", root / source if "/" in source else source)
    assert (status, "warning" in output) == (0, False)


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(("old", "new", "message"), API_FAULTS)
def test_a_broken_contract_is_named_before_anything_is_written(zoo, tmp_path, command, old, new, message):
    write_env_file(tmp_path, old, new)
    status, output = zoo(command, "mine.py")
    assert (status, message in output, "Traceback" in output) == (2, True, False)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("old", "new", "expected", "message"), ROLLOUT_FAULTS)
def test_a_random_rollout_finds_later_faults(zoo, tmp_path, old, new, expected, message):
    write_env_file(tmp_path, old, new)
    status, output = zoo("check", "mine.py")
    assert (status, message in output) == (expected, True)


@pytest.mark.parametrize(
    "ending",
    ["", "def make_env():\n    return gymnasium.Wrapper(Mine())", "gymnasium.register('user/Named-v0', Mine)"],
)
def test_a_file_trains_and_is_needed_again_to_evaluate_record_or_resume(zoo, tmp_path, tiny, ending):
    (tmp_path / "mine.py").write_bytes((VALID_ENV + ending).replace("\n", "\r\n").encode("utf-8-sig"))
    assert zoo("train", "mine.py", *tiny, "exp_name=run")[0] == 0
    assert (tmp_path / "run/replay.gif").exists()
    registry = pytest.importorskip("gymnasium").registry
    for arguments in (["eval", "run"], ["watch", "run"], ["train", "run", "--resume"]):
        del registry[next(name for name in registry if name.startswith("user/"))]
        status, output = zoo(*arguments)
        assert (status, "--env FILE" in output) == (2, True)
        assert zoo(*arguments, "--env", "mine.py")[0] == 0
