"""Time and steps to a mean return of 300 on BipedalWalker-v3, beside SBX's SAC with the same task-level help.

    python benchmarks/walker.py [--seeds N]

The runs alternate, each with every core. Five seeds take about half an hour on two, which must be otherwise idle.
"""

import os
from statistics import fmean, median

from harness import ROOT, Run, create_directory, create_parser, evaluate_in_gymnasium, publish, run_peer, train
from matplotlib.figure import Figure

ENV_ID, THRESHOLD = "BipedalWalker-v3", 300
Curve = list[dict[str, float]]


def get_curve(run: Run) -> Curve:
    records = [record for record in run.records if "eval_return" in record]
    return [{"seconds": record["wall_seconds"], "score": record["eval_return"]} for record in records]


def plot_curves(curves: dict[str, list[Curve]]) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for color, (label, seeds) in enumerate(curves.items()):
        for seed, points in enumerate(seeds):
            seconds, scores = ([point[key] for point in points] for key in ("seconds", "score"))
            axes.plot(seconds, scores, f"C{color}-o", linewidth=1, markevery=[-1], label=None if seed else label)
    axes.axhline(THRESHOLD, color="grey", linestyle=":")
    axes.set(xlabel="seconds of training", ylabel="mean return", title=ENV_ID, xlim=0)
    axes.legend(loc="lower right")
    figure.savefig(ROOT / "docs/walker-race.png", dpi=110)


def format_row(name: str, seconds: list[float], steps: list[float], scores: list[float]) -> list[str]:
    thousands = [count / 1000 for count in steps]
    lists = [" / ".join(f"{number:.0f}" for number in column) for column in (seconds, thousands, scores)]
    return [name, f"**{median(seconds):.0f}**: {lists[0]}", f"**{median(thousands):.0f}**: {lists[1]}", lists[2]]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="how many, counted from 0")
    arguments = parser.parse_args()
    output_directory, runs, peer_curves = arguments.runs, [], []
    os.environ["NUMBA_CACHE_DIR"] = str(
        create_directory(output_directory, "numba")
    )  # so seed 0 compiles, as after an install
    for seed in range(arguments.seeds):
        runs.append(train("zoo.box2d.bipedalwalker.config", seed, output_directory))
        peer_curves.append(
            run_peer("sbx", "sbx_train.py", output_directory, "sac", ENV_ID, seed, "--threshold", THRESHOLD)
        )
        print(f"seed {seed}: {runs[-1]}, SAC {peer_curves[-1][-1]}", flush=True)
    scores = [fmean(evaluate_in_gymnasium(run.directory, ENV_ID)) for run in runs]
    peer_columns = ([curve[-1][key] for curve in peer_curves] for key in ("seconds", "steps", "score"))
    rows = [
        format_row("lzero-ext, the whole command", [run.seconds for run in runs], [run.steps for run in runs], scores),
        format_row("SBX's SAC, training alone", *peer_columns),
    ]
    publish("walker", ["learner", "seconds", "thousands of steps", "mean return"], rows)
    plot_curves({"lzero-ext, with its evaluations": list(map(get_curve, runs)), "SBX's SAC, without": peer_curves})


if __name__ == "__main__":
    main()
