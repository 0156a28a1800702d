"""Time LightZero's collection and its updates on its Pong config, and print both as JSON. It runs in its own venv.

A whole round would take it over an hour on a CPU, so episodes are cut short and it makes only a few updates.
"""

import json
import time
from typing import Any

from lzero.entry import train_muzero
from lzero.worker import MuZeroCollector, MuZeroEvaluator

from zoo.atari.config import atari_muzero_config as config

EPISODE_STEPS, UPDATES = 40, 8


def main() -> None:
    seen, collect = dict[str, Any](), MuZeroCollector.collect

    def timed(collector: Any, *arguments: Any, **keys: Any) -> Any:
        started = time.monotonic()
        data = collect(collector, *arguments, **keys)
        seen.update(collected=time.monotonic(), seconds_a_step=(time.monotonic() - started) / collector.envstep)
        return data

    MuZeroCollector.collect = timed
    MuZeroEvaluator.eval = lambda *_, **__: (False, None)
    config.main_config.env.collect_max_episode_steps = EPISODE_STEPS
    config.main_config.policy.update_per_collect = UPDATES
    policy = train_muzero([config.main_config, config.create_config], seed=0, max_env_step=1)
    assert policy._optimizer.state, "it made no update"
    seconds = (time.monotonic() - seen.pop("collected")) / UPDATES
    print(json.dumps({"file": config.__file__, "seconds_an_update": seconds, **seen}))


if __name__ == "__main__":
    main()
