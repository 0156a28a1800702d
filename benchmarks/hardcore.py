"""Train BipedalWalkerHardcore-v3 on two seeds, and score each agent on held-out episodes.

python benchmarks/hardcore.py
"""

from statistics import mean, median

from harness import create_parser, evaluate_in_gymnasium, publish, train

EPISODES, CROSSED = 200, 250


def main() -> None:
    output_directory, rows = create_parser(__doc__).parse_args().runs, []
    for seed in range(2):
        run = train("zoo train configs/walker_hardcore.py", seed, output_directory)
        returns = evaluate_in_gymnasium(run.directory, "BipedalWalkerHardcore-v3", episodes=EPISODES)
        scores = f"**{mean(returns):.0f}**", f"{median(returns):.0f}", f"{mean(each > CROSSED for each in returns):.0%}"
        rows.append([seed, f"{run.seconds / 60:.0f}", f"{run.steps:,}", *scores])
        print(run.directory, rows[-1], flush=True)
    publish("hardcore", ["seed", "minutes", "steps", "mean return", "median", f"episodes over {CROSSED}"], rows)


if __name__ == "__main__":
    main()
