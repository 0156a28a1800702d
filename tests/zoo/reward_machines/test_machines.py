"""Task files and single machines."""

import json
import random
import re
from pathlib import Path

import pytest

from zoo.reward_machines import RewardMachine
from zoo.reward_machines.tasks import get_office_tasks, get_water_tasks

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
EDGE = "0\n[1]\n(0,1,'a',ConstantRewardFunction(1))\n"


@pytest.fixture
def saved(tmp_path):
    def saved(text, encoding="utf-8"):
        (tmp_path / "task.txt").write_bytes(text.encode(encoding))
        return RewardMachine(tmp_path / "task.txt")

    return saved


@pytest.mark.parametrize("case", CASES["cases"], ids=lambda case: case["name"])
def test_the_conformance_cases(case, saved):
    def near(number):
        return pytest.approx(number, abs=CASES["tolerance"])

    machine = saved(case["text"])
    assert (machine.reset(), machine.u0, machine.get_states()) == (*[case["initial_state"]] * 2, case["states"])
    machine.add_reward_shaping(CASES["gamma"], CASES["rs_gamma"])
    for state, potential in case.get("potentials", {}).items():
        assert machine.potentials[int(state)] == near(potential)
    for trace in case["traces"]:
        u = machine.reset()
        for step in trace:
            asked, following = (
                (u, step["events"], step.get("info", {})),
                {"terminal": -1}.get(step["next"], step["next"]),
            )
            assert machine.step(*asked) == (following, near(step["reward"]), step["done"])
            if "shaped" in step:
                assert machine.step(*asked, True, step.get("env_terminated", False))[1] == near(step["shaped"])
            u = machine.get_next_state(u, step["events"])


@pytest.mark.parametrize(
    ("text", "line"),
    [
        *((case["text"], case["line"]) for case in CASES["rejected"]),
        ("", 1),
        ("# nothing\n-1\n[]\n", 2),
        ("0\n(1,)\n", 2),
        ("0\n[1,,2]\n", 2),
        ("0\n[,]\n", 2),
        ("\n0\n[0]\n(0,1,'a',RewardControl())", 2),
        ("0\n[]\n(1,1,'a',RewardControl())", 1),
        (EDGE.replace("(1))", "(1e999))"), 3),
        (EDGE.replace("(1))", "(nan))"), 3),
        (EDGE.replace("(1))", "(1+1))"), 3),
        (EDGE.replace("'a'", "'a b'"), 3),
        (EDGE.replace("'a'", "'a#b'"), 3),
        (EDGE.replace("'a'", "'a\""), 3),
        (EDGE.replace("ConstantRewardFunction", "RewardControl"), 3),
        (EDGE + "(0,1,'a',__import__('pathlib').Path('ran').touch())", 4),
    ],
)
def test_a_mistake_is_named_by_its_line(text, line, saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=rf"task\.txt, line {line}: "):
        saved(text)
    assert not Path("ran").exists()


@pytest.mark.parametrize("seed", range(5))
def test_a_file_reads_the_same_however_it_was_saved(seed, saved):
    rng, text = random.Random(seed), get_office_tasks()[2]
    loose = re.sub(r"[(),&!\[\]']", lambda token: rng.choice(["", " ", "\t"]).join(["", token[0], ""]), text)
    loose = "".join(
        line + rng.choice(["\n", "\r\n", " \r\n\r\n", " # it's (here)\n  \n"]) for line in loose.split("\n")
    )
    edges = (saved(text).task.edges, saved(loose, "utf-8-sig").task.edges)
    assert [edge._replace(line=0) for edge in edges[0]] == [edge._replace(line=0) for edge in edges[1]]


def test_what_cannot_be_read_is_refused(saved, tmp_path):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        saved(EDGE, "utf-16")
    with pytest.raises(ValueError, match="No such file"):
        RewardMachine(tmp_path / "missing.txt")
    with pytest.raises(ValueError, match="1,000,000 characters"):
        saved(EDGE + " " * 10**6)
    with pytest.raises(ValueError, match=r"line 1003: .* 1,000 states"):
        saved("0\n[]\n" + "".join(f"({n},0,'a',RewardControl())\n" for n in range(5_000)))


def test_a_string_has_one_proposition_for_each_character(saved):
    machine = saved("0\n[1]\n(0,1,'ab|False',ConstantRewardFunction(1))\n(0,0,'True',ConstantRewardFunction(0))")
    assert [machine.get_next_state(0, events) for events in ("ab", {"ab"}, ["ab", "c"], {"False"})] == [0, -1, -1, 0]


def test_misuse_is_refused(saved):
    machine = saved(EDGE + "(0,0,'b',RewardForward())")
    with pytest.raises(ValueError, match="it is terminal"):
        machine.step(-1, "a", {})
    with pytest.raises(ValueError, match="reward_ctrl"):
        machine.step(0, "b", {"reward_ctrl": 1})
    with pytest.raises(RuntimeError, match="add_reward_shaping"):
        machine.step(0, "a", {}, add_rs=True)
    for rs_gamma in (1, -0.1, float("nan")):
        with pytest.raises(ValueError, match="rs_gamma"):
            machine.add_reward_shaping(0.9, rs_gamma)


def test_water_gives_the_first_sequence_priority_and_is_strict_at_the_same_moment():
    both, strict = (RewardMachine.from_text(get_water_tasks()[n]) for n in (3, 9))
    assert both.get_next_state(0, "ac") == both.get_next_state(0, "a") != both.get_next_state(0, "c")
    assert [strict.step(2, events) for events in ("f", "af", "e", "")] == [
        (-1, 1, True),
        (-1, 0, True),
        (-1, 0, True),
        (2, 0, False),
    ]


def test_the_diagram_shows_every_state_and_edge(zoo):
    Path("task.txt").write_text(EDGE + "(0,7,'b&!c',RewardForward())\n(7,0,'True',ConstantRewardFunction(-0.5))")
    assert zoo("draw", "task.txt", "--out", "task.svg")[0] == 0
    labels = re.findall("<!-- (.*) -->", Path("task.svg").read_text())
    assert sorted(labels) == ["0", "7", "True : -0.5", "a : 1", "b &amp; !c : forward", "end"]
    Path("task.txt").write_text("0\n[]\n" + "".join(f"({n},0,'a',RewardControl())\n" for n in range(61)))
    assert zoo("draw", "task.txt") == (2, "error: a diagram can show 60 states and 400 edges: this machine has more\n")
