"""`python -m zoo`: the commands of lzero_ext, and those that are particular to the zoo."""

import argparse
import ast
import sys
from collections.abc import Sequence
from pathlib import Path

from lzero_ext.cli import ENV_HELP, CommandLine, exit_on_known_errors


def main(argv: Sequence[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else list(argv)
    command_line = CommandLine("python -m zoo")

    draw = command_line.add_command("draw", _draw)
    draw.add_argument("task", type=Path, help="a reward machine's task file")
    draw.add_argument("--out", type=Path, metavar="FILE", help="a .png, .svg or .pdf; default: TASK.png")

    command_line.add_command("fuzz", _fuzz)
    command_line.add_command("replay", _replay)

    play = command_line.add_command("play", _play)
    play.add_argument("run", help="the run directory")
    play.add_argument("--second", action="store_true", help="let the agent move first")
    play.add_argument("--env", type=Path, metavar="FILE", help=ENV_HELP)

    command_line.add_command("list", _list)
    if argv[:1] in (["fuzz"], ["replay"]):  # these have their own parsers, which the other commands need not import
        (_fuzz if argv[0] == "fuzz" else _replay)(argparse.Namespace(argv=argv[1:]))
    else:
        command_line.run(argv)


@exit_on_known_errors()
def _fuzz(arguments: argparse.Namespace) -> None:
    """Search for failures that a policy could have avoided."""
    from zoo.policy_testing.cli import run_fuzz_command

    run_fuzz_command(arguments.argv)


def _draw(arguments: argparse.Namespace) -> None:
    """Draw a reward machine as a diagram."""
    from lzero_ext.utils.serialization import find_unused_path
    from zoo.reward_machines import RewardMachine
    from zoo.reward_machines.diagram import draw_task

    task = RewardMachine(arguments.task).task
    draw_task(task, out := arguments.out or find_unused_path(Path(f"{arguments.task.stem}.png")))
    print(f"Wrote {out}")


@exit_on_known_errors()
def _replay(arguments: argparse.Namespace) -> None:
    """Replay a bug's failing and winning episodes, and record them side by side."""
    from zoo.policy_testing.cli import run_replay_command

    run_replay_command(arguments.argv)


def _play(arguments: argparse.Namespace) -> None:
    """Play a game against its trained agent, in the terminal."""
    from lzero_ext.tools.match import play_against_person
    from lzero_ext.tools.saved_run import SavedRun

    play_against_person(SavedRun(arguments.run, arguments.env), person_starts=not arguments.second)


def _list(arguments: argparse.Namespace) -> None:
    """List the experiments, the environments and the algorithms."""
    from importlib.metadata import entry_points

    zoo, lines = Path(__file__).parent, ["Experiments (python -m MODULE):"]
    for path in sorted([*zoo.rglob("config.py"), *zoo.rglob("config/__init__.py")]):
        module = ".".join(path.relative_to(zoo.parent).with_suffix("").parts).removesuffix(".__init__")
        lines.append(f"  {module:42}{ast.get_docstring(ast.parse(path.read_bytes()))}")
    lines += ["", "Environments (env.type):", f"  {'gymnasium':42}any id: python -m zoo train ID"]
    lines += [f"  {point.name:42}{point.module}" for point in sorted(entry_points(group="lzero_ext.envs"))]
    lines += ["", "Algorithms (policy.type):"]
    lines += [f"  {point.name:42}{point.module}" for point in entry_points(group="lzero_ext.algorithms")]
    print(*lines, sep="\n")
