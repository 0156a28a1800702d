"""The command-line parser and its commands. Each imports what it needs, since torch and DI-engine take seconds."""

import argparse
import contextlib
import gc
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lzero_ext.errors import RunError, Stopped, UserError
from lzero_ext.utils.config import parse_number

if TYPE_CHECKING:
    from lzero_ext.tools.saved_run import SavedRun

SOURCE_HELP = "a gymnasium id, a .py file with an environment or a config, a .yaml file, or a run directory"
ENV_HELP = "the Python file or module that defines the environment, algorithm, encoder or callbacks"


@contextlib.contextmanager
def _disable_gc() -> Iterator[None]:
    """Imports create no garbage, so collections would only slow them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@contextlib.contextmanager
def exit_on_known_errors() -> Iterator[None]:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # videos need no window, and SDL logs errors without one
    try:
        yield
    except (UserError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        print("Interrupted. Saved checkpoints are intact.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


class CommandLine:
    """The commands that work for any environment. A package adds its own with `add_command`."""

    def __init__(self, program: str) -> None:
        self._parser = argparse.ArgumentParser(program, description="Train planning agents, and use them.")
        self._commands = self._parser.add_subparsers(required=True, metavar="COMMAND")

        train = self.add_command("train", _train, add_help=False)
        train.add_argument("source", nargs="?", help=SOURCE_HELP)
        _add_train_arguments(train)

        sweep = self.add_command("sweep", _sweep)
        sweep.add_argument("file", type=Path, help="a .yaml file such as configs/cartpole_sweep.yaml")
        _add_overrides(sweep, "parallel=1")
        sweep.add_argument("--resume", action="store_true", help="resume the sweep in the directory exp_name")

        compare = self.add_command("compare", _compare)
        compare.add_argument("source", help=SOURCE_HELP)
        _add_overrides(compare, "max_env_step=50k; or for one type, as in ppo.policy.learn.batch_size=32")
        compare.add_argument("--types", required=True, metavar="A,B", help="values of policy.type, as in muzero,ppo")
        compare.add_argument("--seeds", default="0-4", metavar="SEEDS", help="as in 0,3,7; default: 0-4")
        compare.add_argument("--resume", action="store_true", help="resume or extend the comparison in exp_name")
        compare.add_argument(
            "--parallel", type=_create_integer_parser(1), metavar="N", help="runs at a time; default: one for each core"
        )
        compare.add_argument("--env", type=Path, metavar="FILE", help=ENV_HELP)
        compare.add_argument("--print-config", action="store_true", help="print each type's config as YAML, and exit")
        _add_statistic(compare)

        check = self.add_command("check", _check)
        check.add_argument("source", help=SOURCE_HELP)
        _add_overrides(check, "env.max_episode_steps=200")
        check.add_argument("--env", type=Path, metavar="FILE", help=ENV_HELP)

        _add_episode_arguments(evaluate := self.add_command("eval", _evaluate), 100)
        evaluate.add_argument("--opponent", help="in a game for two: random, mcts, mcts:ROLLOUTS or a run directory")
        _add_episode_arguments(watch := self.add_command("watch", _watch), 1)
        watch.add_argument("--out", type=Path, metavar="FILE", help="a .gif or an .mp4; default: watch.gif in the run")
        watch.add_argument("--search", action="store_true", help="add a panel of the search's visits and Q-values")

        _add_episode_arguments(collect := self.add_command("collect", _collect), 100)
        collect.add_argument("--out", required=True, metavar="DATASET", help="a new directory, or an id: NAME-v0")
        collect.add_argument("--sample", action="store_true", help="sample the actions, for more varied data")

        plot = self.add_command("plot", _plot)
        plot.add_argument("runs", nargs="+", metavar="run", help="the directory of a run, a sweep or several runs")
        plot.add_argument("--by", choices=("steps", "seconds"), default="steps", help="the horizontal axis")
        _add_statistic(plot)
        plot.add_argument("--out", type=Path, metavar="FILE", help="a .png, .svg or .pdf; default: plot.png")

        export = self.add_command("export", _export)
        export.add_argument("run", help="the run directory")
        export.add_argument("--out", type=Path, metavar="FILE", help="default: policy.onnx in the run")
        export.add_argument("--mask", action="store_true", help="add an action_mask input, as a board game always has")
        export.add_argument("--env", type=Path, metavar="FILE", help=ENV_HELP)

    def add_command(
        self, name: str, handler: Callable[[argparse.Namespace], None], add_help: bool = True
    ) -> argparse.ArgumentParser:
        """Return the parser of a new command, whose help is the docstring of `handler`."""
        text = handler.__doc__
        parser = self._commands.add_parser(name, help=text, description=text, allow_abbrev=False, add_help=add_help)
        parser.set_defaults(handler=handler)
        return parser

    def run(self, argv: Sequence[str]) -> None:
        if argv and argv[0] in self._commands.choices:  # only a parser without subparsers takes intermixed arguments
            _run_command(self._commands.choices[argv[0]], argv[1:])
        else:
            self._parser.parse_args(argv)  # prints the help or an error, and exits


def run_preset(main_config: Mapping[str, Any], create_config: Mapping[str, Any]) -> None:
    """Run `train` as the command line of a config module, with the list `callbacks` of that module if it has one."""
    if isinstance(callbacks := getattr(sys.modules["__main__"], "callbacks", None), list | tuple):
        main_config = {**main_config, "callbacks": callbacks}
    module = sys.modules["__main__"].__spec__
    program = f"python -m {module.name.removesuffix('.__main__')}" if module else shlex.join(["python", sys.argv[0]])
    parser = argparse.ArgumentParser(program, description=_train.__doc__, add_help=False, allow_abbrev=False)
    _add_train_arguments(parser)
    parser.set_defaults(handler=_train, source=(main_config, create_config))
    _run_command(parser, sys.argv[1:])


def _run_command(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    with exit_on_known_errors():
        arguments = parser.parse_intermixed_args(argv, argparse.Namespace(parser=parser, argv=argv))
        arguments.handler(arguments)


def _add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="KEY=VALUE", help=f"set a key, as in {example}")


def _add_statistic(parser: argparse.ArgumentParser) -> None:
    choices = ("mean", "iqm", "median")
    parser.add_argument("--statistic", choices=choices, default="mean", help="over the seeds; default: mean")


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    _add_overrides(parser, "policy.batch_size=64")
    parser.add_argument("--resume", action="store_true", help="resume the run that this command started")
    parser.add_argument("--seed", metavar="N", help="the same as seed=N")
    parser.add_argument("--env", type=Path, metavar="FILE", help=ENV_HELP)
    parser.add_argument("--print-config", action="store_true", help="print the resolved config as YAML, and exit")
    parser.add_argument("-h", "--help", action="store_true", help="show this help and the config's keys, and exit")


def _add_episode_arguments(parser: argparse.ArgumentParser, default: int) -> None:
    positive, non_negative = _create_integer_parser(1), _create_integer_parser(0)
    parser.add_argument("run", help="the run directory")
    _add_overrides(parser, "env.kwargs.gravity=-5")
    parser.add_argument("--checkpoint", choices=("best", "latest"), default="best", help="default: best")
    parser.add_argument("--episodes", type=positive, default=default, metavar="N", help=f"default: {default}")
    parser.add_argument("--seed", type=non_negative, default=0, metavar="N", help="seeds the episodes; default: 0")
    parser.add_argument("--simulations", type=non_negative, metavar="N", help="in each search; 0 follows the policy")
    parser.add_argument("--env", type=Path, metavar="FILE", help=ENV_HELP)


def _create_integer_parser(minimum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        with contextlib.suppress(ValueError):
            if (number := parse_number(text)).is_integer() and number >= minimum:
                return int(number)
        raise argparse.ArgumentTypeError(f"should be an integer of at least {minimum}: got {text!r}")

    return parse_integer


@_disable_gc()
def _train(arguments: argparse.Namespace) -> None:
    """Train an agent, or resume a run."""
    parser, source, resume = arguments.parser, arguments.source, arguments.resume
    if source is None:
        return parser.print_help() if arguments.help else parser.error("the following arguments are required: source")

    from lzero_ext.training.config import join_configs
    from lzero_ext.training.resume import EXACT_SUFFIX, get_exact_name, resolve_run_config
    from lzero_ext.training.sources import read_layers, read_overrides
    from lzero_ext.training.stored_config import find_run_config, log_unused_keys, read_run_config
    from lzero_ext.utils.serialization import format_yaml

    if run_config := isinstance(source, str) and find_run_config(source):
        source = {**read_run_config(run_config), "exp_name": str(run_config.parent) + EXACT_SUFFIX * resume}
    elif isinstance(source, tuple):
        source = join_configs(*source)
    overrides = read_overrides(arguments.overrides + [f"seed={arguments.seed}"] * (arguments.seed is not None))
    cfg = resolve_run_config(*read_layers(source, overrides, arguments.env, resume), resume=resume)
    if run_config and not resume:
        log_unused_keys(run_config, cfg)
    if arguments.help:
        print(parser.format_help(), cfg.format_help(), sep="\n")
    elif arguments.print_config:
        print(format_yaml(cfg.model_dump()), end="")
    else:
        from lzero_ext.api import run_training

        gc.freeze()  # otherwise each garbage collection, and the exit, would traverse every imported object
        gc.enable()
        try:
            run_training(cfg, resume)
        except Stopped as stopped:
            if stopped.directory is None:
                raise
            argv = [item for item in arguments.argv if item != "--resume" and not item.startswith("exp_name=")]
            argv += [f"exp_name={get_exact_name(stopped.directory)}", "--resume"]
            print(f"Stopped and saved. To resume: {parser.prog} {shlex.join(argv)}", file=sys.stderr)
            sys.exit(128 + stopped.number)


def _sweep(arguments: argparse.Namespace) -> None:
    """Run seeds, and search over keys, on Ray Tune."""
    from lzero_ext.distributed.sweep import sweep
    from lzero_ext.training.sources import read_overrides

    sweep(arguments.file.expanduser(), read_overrides(arguments.overrides), arguments.resume)


def _compare(arguments: argparse.Namespace) -> None:
    """Train several types on several seeds at one budget, and write a table and a figure."""
    from lzero_ext.distributed.comparison import run_comparison
    from lzero_ext.distributed.comparison_config import resolve_experiments
    from lzero_ext.training.sources import read_overrides
    from lzero_ext.utils.serialization import format_yaml

    overrides = read_overrides(arguments.overrides)
    if arguments.print_config:
        experiments = resolve_experiments(arguments.source, arguments.types, overrides, arguments.env)
        return print(format_yaml({name: cfg.model_dump() for name, (_, cfg) in experiments.items()}), end="")
    options = {name: getattr(arguments, name) for name in ("resume", "statistic", "parallel")}
    run_comparison(arguments.source, arguments.types, arguments.seeds, overrides, env_source=arguments.env, **options)


def _check(arguments: argparse.Namespace) -> None:
    """Check an environment for problems that would break training."""
    from lzero_ext.envs.checker import check_env
    from lzero_ext.envs.registry import get_env_class
    from lzero_ext.training.config import resolve_config
    from lzero_ext.training.datasets import check_training_data
    from lzero_ext.training.search_defaults import searches_simulator
    from lzero_ext.training.sources import read_layers, read_overrides

    experiment = resolve_config(*read_layers(arguments.source, read_overrides(arguments.overrides), arguments.env))
    cfg, levels = experiment.env, []
    is_searched = searches_simulator(experiment.policy.type)
    for level, text in check_env(lambda: get_env_class(cfg.type).create_headless(cfg.model_dump()), is_searched):
        print(f"{level}: {text}")
        levels.append(level)
    if "error" in levels:
        sys.exit(2)
    for text in check_training_data(experiment):
        print(text)
    print(f"{cfg.gym_id} can be trained on" + (", but see the warnings." if "warning" in levels else "."))


def _open_run(arguments: argparse.Namespace) -> "SavedRun":
    from lzero_ext.tools.saved_run import SavedRun
    from lzero_ext.training.sources import read_overrides

    overrides = read_overrides(arguments.overrides)
    return SavedRun(arguments.run, arguments.env, arguments.simulations, arguments.checkpoint, overrides)


def _evaluate(arguments: argparse.Namespace) -> None:
    """Evaluate a run's agent on held-out episodes."""
    from lzero_ext.training.episodes import format_returns
    from lzero_ext.training.metrics import format_metrics

    run = _open_run(arguments)
    if arguments.opponent is not None:
        from lzero_ext.tools.match import run_match
        from lzero_ext.tools.opponents import format_elo

        returns = run_match(run, arguments.opponent, arguments.episodes, arguments.seed).returns
        return print(f"{run.env_id}: {format_returns(returns, run.opponent)}\n{format_elo(returns)}")
    returns, metrics = run.evaluate(arguments.episodes, arguments.seed)
    print(f"{run.env_id}: {format_returns(returns, run.opponent)}{format_metrics(metrics)}")


def _watch(arguments: argparse.Namespace) -> None:
    """Record a video of a run's agent. No display is needed."""
    run = _open_run(arguments)
    for path in run.record_videos(arguments.out, arguments.episodes, arguments.seed, arguments.search):
        print(f"Wrote {path}")


def _collect(arguments: argparse.Namespace) -> None:
    """Write episodes of a run's agent as a Minari dataset."""
    from lzero_ext.tools.collect import collect

    run = _open_run(arguments)
    print(f"Wrote {collect(run, arguments.out, arguments.episodes, arguments.seed, not arguments.sample)}")


def _plot(arguments: argparse.Namespace) -> None:
    """Plot the learning curves of runs, with a confidence interval over the seeds of each experiment."""
    from lzero_ext.tools.plots import plot_runs
    from lzero_ext.utils.serialization import find_unused_path

    out = arguments.out or find_unused_path(Path("plot.png"))
    plot_runs(arguments.runs, arguments.by, out, statistic=arguments.statistic)
    print(f"Wrote {out}")


def _export(arguments: argparse.Namespace) -> None:
    """Write the policy of a run's best agent as ONNX."""
    from lzero_ext.tools.export import export
    from lzero_ext.utils.serialization import find_unused_path

    if arguments.env:
        from lzero_ext.training.sources import load_env_source

        load_env_source(arguments.env)
    run = Path(arguments.run).expanduser()
    out = arguments.out or find_unused_path((run if run.is_dir() else run.parent) / "policy.onnx")
    export(arguments.run, out, arguments.mask)
    print(f"Wrote {out}. In onnxruntime it acts as the agent does with no search.")
