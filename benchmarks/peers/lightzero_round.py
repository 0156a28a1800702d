"""Time LightZero on one of its own configs, and print the result as JSON. It runs in LightZero's own venv.

The clock covers its first rounds of collecting and learning, and no start-up or evaluation. Its search is then timed
alone, with every environment in the batch.
"""

import importlib
import json
import sys
import time
from typing import Any

import gymnasium
from lzero.entry import train_muzero
from lzero.worker import MuZeroCollector, MuZeroEvaluator

SEARCH_SECONDS = 5
LONGEST_WALK = 50  # a round lasts until eight episodes have ended, and whole ones would take it many minutes


def main(module: str, steps: int) -> None:
    config, seen = importlib.import_module(module), dict[str, Any]()
    gymnasium.registry["BipedalWalker-v3"].max_episode_steps = LONGEST_WALK
    collect = MuZeroCollector.collect

    def watched(collector: Any, *arguments: Any, **keys: Any) -> Any:
        if not seen:
            seen.update(collector=collector, started=time.monotonic())
            seen["search"] = search = collector._policy.forward

            def noted(*arguments: Any, **keys: Any) -> Any:
                seen.setdefault("call", (arguments, {**keys, "ready_env_id": set(keys["ready_env_id"])}))
                return search(*arguments, **keys)

            collector._policy = collector._policy._replace(forward=noted)
        return collect(collector, *arguments, **keys)

    MuZeroCollector.collect = watched
    MuZeroEvaluator.eval = lambda *_, **__: (False, None)
    policy = train_muzero([config.main_config, config.create_config], seed=0, max_env_step=steps)
    seconds, cfg = time.monotonic() - seen["started"], policy.cfg
    updates = max(int(moments["step"]) for moments in policy._optimizer.state.values())

    (arguments, keys), searched, started = seen["call"], 0, time.monotonic()
    while time.monotonic() - started < SEARCH_SECONDS:
        searched += len(seen["search"](*arguments, **keys))
    result = {
        "file": config.__file__,
        "steps": seen["collector"].envstep,
        "updates": updates,
        "seconds": seconds,
        "searches": searched / (time.monotonic() - started),
        "latent": policy._model.latent_state_dim,
        "unroll": cfg.num_unroll_steps,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
