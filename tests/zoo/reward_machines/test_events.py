"""A task file may name only events that its environment can emit."""

import gymnasium
import pytest

from zoo.reward_machines import RewardMachine, RewardMachineEnv

TASK = "0\n[1]\n(0, 0, '!a', ConstantRewardFunction(0))\n(0, 1, '{}', ConstantRewardFunction(1))\n"


@pytest.mark.parametrize(
    ("env_id", "formula", "expected"),
    [
        ("Office-v0", "true", "Did you mean True?"),
        ("Office-v0", "mail", "'mail' is never an event: the environment emits only a, b, c, d, e, f, g, n"),
        ("Craft-M0-v0", "a&!z", "'z' is never an event"),
        ("Water-M0-v0", "a|g", "'g' is never an event"),
    ],
)
def test_impossible_event_is_refused_with_its_line(zoo, tmp_path, env_id, formula, expected):
    (tmp_path / "task.txt").write_text(TASK.format(formula))
    status, output = zoo("train", env_id, "env.type=reward_machine", "env.task_files=task.txt", "policy.type=crm")
    assert status != 0
    assert "line 4" in output
    assert expected in output


def test_env_without_possible_events_is_checked_by_its_return_type():
    def create_env(formula, events):
        env = gymnasium.make("CartPole-v1")
        env.get_events = lambda: events
        env = RewardMachineEnv(env, [RewardMachine.from_text(TASK.format(formula))])
        env.reset(seed=0)
        return env

    assert create_env("mail", {"a", "mail"}).step(0)[1] == 1
    with pytest.raises(ValueError, match=r"line 4: 'mail' .* one event per character"):
        create_env("mail", "mail").step(0)
    with pytest.raises(ValueError, match=r"line 4: 'false' .* Did you mean False"):
        create_env("!false", "")
