"""`python -m zoo fuzz` and `python -m zoo replay`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lzero_ext.cli import ENV_HELP, SOURCE_HELP
from lzero_ext.errors import Stopped
from lzero_ext.utils.config import CommandLineValue
from zoo.policy_testing.settings import DEFAULTS, Settings


def run_fuzz_command(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m zoo fuzz", description="Look for a policy's avoidable failures.", allow_abbrev=False
    )
    parser.add_argument("source", help=f"{SOURCE_HELP}; or one of the domains {', '.join(DEFAULTS)}")
    parser.add_argument("policy", nargs="?", help="a run, an SB3 PPO zip or DQN weights; default: the run `source`")
    _add_env_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="DIRECTORY", help="a campaign there is resumed; default: runs/fuzz-NAME"
    )
    option_names = []
    for name, kind, meaning in Settings.iter_keys():
        if name != "domain":
            default = "" if (value := Settings.model_fields[name].default) is None else f" Default: {value}."
            choices = None if kind.startswith(("int", "float")) else kind.removesuffix(" or null").split(" or ")
            parser.add_argument(
                f"--{name.replace('_', '-')}", choices=choices, metavar=None if choices else "N", help=meaning + default
            )
            option_names.append(name)
    arguments = parser.parse_intermixed_args(argv)
    options = {name: CommandLineValue(text) for name in option_names if (text := vars(arguments)[name]) is not None}
    policy, overrides = arguments.policy, arguments.overrides
    if policy and policy.startswith("env.") and "=" in policy:
        policy, overrides = None, [policy, *overrides]

    from lzero_ext.training.sources import read_overrides
    from zoo.policy_testing.api import fuzz

    config = read_overrides(overrides)
    try:
        results = fuzz(arguments.source, policy, arguments.failure, config, arguments.out, arguments.env, **options)
    except Stopped as stopped:
        print(f"Stopped. The report so far is in {stopped.directory}. The same command resumes.", file=sys.stderr)
        sys.exit(128 + stopped.number)
    trials, states, seconds = (results.summary[name] for name in ("trials", "pool_size", "seconds"))
    print(f"{trials:,} trials | {states:,} states | {results.progress_text} | {seconds:.0f} s")
    print(f"Open {results.report_path}")


def run_replay_command(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "python -m zoo replay", description="Replay a bug's rollouts, and record them side by side.", allow_abbrev=False
    )
    parser.add_argument("campaign", help="the directory that `fuzz` wrote")
    parser.add_argument("bug", help="its name in the report")
    _add_env_arguments(parser)
    parser.add_argument("--oracle", help="the oracle that found it, if the campaign has several")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a .gif or an .mp4; default: a GIF in the campaign")
    arguments = parser.parse_intermixed_args(argv)

    from lzero_ext.training.sources import read_overrides
    from zoo.policy_testing.replaying import replay

    options = {"out": arguments.out, "oracle": arguments.oracle, "env_file": arguments.env}
    config = read_overrides(arguments.overrides)
    rollouts, video_path = replay(arguments.campaign, arguments.bug, None, arguments.failure, config, **options)
    for side, rollout in zip(("left", "right") if video_path else ("first", "second"), rollouts, strict=False):
        print(f"The {side} rollout {rollout.ending} after {len(rollout.actions):,} steps, as recorded.")
    print(f"Wrote {video_path}" if video_path else "The environment cannot render, so there is no video.")


def _add_env_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help="as in env.max_episode_steps=200")
    parser.add_argument("--env", type=Path, metavar="FILE", help=ENV_HELP)
    parser.add_argument(
        "--failure",
        metavar="FILE",
        help="a .py file with is_failure(observation, reward, terminated, truncated, info), or the word terminated; "
        "default: the environment's file",
    )
