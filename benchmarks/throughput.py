"""Search and training throughput beside LightZero's, each on LightZero's own config file.

python benchmarks/throughput.py
"""

import tempfile
import time
from pathlib import Path
from typing import Any

from harness import create_parser, publish, run_peer

from lzero_ext.api import run_training
from lzero_ext.envs.registry import get_env_class
from lzero_ext.models.config import ModelConfig
from lzero_ext.training.config import resolve_config
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.training.sources import read_file

# With the steps that LightZero takes at least. It ends the round in which it passes them.
CONFIGS = {
    "BipedalWalker": ("zoo.box2d.bipedalwalker.config.bipedalwalker_cont_sampled_efficientzero_config", 1),
    "CartPole": ("zoo.classic_control.cartpole.config.cartpole_muzero_config", 400),
}
OUR_STEPS, SEARCH_SECONDS = 800, 5


def measure_own(peer_result: dict[str, Any], hidden: int, output_directory: Path) -> tuple[float, float]:
    """Searches a second, and steps a second from the first update to the last."""
    policy = {
        "device": "cpu",
        "update_per_collect": None,
        "replay_ratio": peer_result["updates"] / peer_result["steps"],
        "num_unroll_steps": peer_result["unroll"],
        "eval_freq": 10**9,
        "model": {"latent_state_dim": peer_result["latent"], "hidden_size": hidden},
    }
    keys = {
        "exp_name": tempfile.mkdtemp(dir=output_directory),
        "max_env_step": OUR_STEPS,
        "env": {"stop_value": None, "eval_max_episode_steps": 5},
    }
    cfg = resolve_config(
        read_file(Path(peer_result["file"])), {**keys, "log": {"interval": OUR_STEPS // 2 - 8}, "policy": policy}
    )
    trained, directory = run_training(cfg)
    first, *_, last = (record for record in RunDirectory(directory).metrics.read() if "eval_return" not in record)
    steps = (last["env_step"] - first["env_step"]) / (last["wall_seconds"] - first["wall_seconds"])

    env = get_env_class(cfg.env.type).create_headless(cfg.env.model_dump())
    obs, searched, started = {i: env.reset() for i in range(cfg.env.collector_env_num)}, 0, time.monotonic()
    while time.monotonic() - started < SEARCH_SECONDS:
        searched += len(trained.collect_mode.forward(obs))
    return searched / (time.monotonic() - started), steps


def main() -> None:
    output_directory, rows = create_parser(__doc__).parse_args().runs, []
    for name, (module, steps) in CONFIGS.items():
        peer_result = run_peer("lightzero", "lightzero_round.py", output_directory, module, steps)
        their_rates = peer_result["searches"], peer_result["steps"] / peer_result["seconds"]
        for hidden in sorted({ModelConfig().hidden_size, peer_result["latent"]}):
            our_rates = measure_own(peer_result, hidden, output_directory)
            for measure, their, our in zip(("searches", "training steps"), their_rates, our_rates, strict=True):
                rows.append(
                    [f"{name}: {measure} a second", hidden, f"{their:,.1f}", f"{our:,.0f}", f"{our / their:.1f}x"]
                )
    publish("throughput", ["measure", "our hidden width", "LightZero", "lzero-ext", "ratio"], rows)


if __name__ == "__main__":
    main()
