"""DI-engine's parts, imported without the side effects of `import ding`.

That import prints notices, installs a root log handler, adds warning filters and draws from Python's
global random generator. Everything else in this package takes DI-engine from here.
"""

import contextlib
import io
import logging
import random
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Stop DI-engine from installing its root log handler, which it does whenever it finds none."""
    placeholder = logging.NullHandler() if logging.root.handlers else logging.StreamHandler()  # warnings still show
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)


@contextlib.contextmanager
def suppress_import_side_effects() -> Iterator[None]:
    random_state, disabled = random.getstate(), logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with (
            preserve_root_logger(),
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(disabled)
        random.setstate(random_state)


with suppress_import_side_effects():
    from ding.envs import BaseEnv, BaseEnvManager, BaseEnvManagerV2, BaseEnvTimestep
    from ding.envs.env_manager.base_env_manager import EnvState
    from ding.framework import OnlineRLContext, task
    from ding.model import DQN, ContinuousQAC
    from ding.policy import CommandModePolicy, Policy
    from ding.rl_utils import gae, gae_data, get_epsilon_greedy_fn
    from ding.utils import (
        ENV_MANAGER_REGISTRY,
        ENV_REGISTRY,
        MODEL_REGISTRY,
        POLICY_REGISTRY,
        SERIAL_EVALUATOR_REGISTRY,
        CloudPickleWrapper,
    )
    from gym import spaces as gym_spaces
    from treetensor.torch import Tensor as TreeTensor

__all__ = [
    "DQN",
    "ENV_MANAGER_REGISTRY",
    "ENV_REGISTRY",
    "MODEL_REGISTRY",
    "POLICY_REGISTRY",
    "SERIAL_EVALUATOR_REGISTRY",
    "BaseEnv",
    "BaseEnvManager",
    "BaseEnvManagerV2",
    "BaseEnvTimestep",
    "CloudPickleWrapper",
    "CommandModePolicy",
    "ContinuousQAC",
    "EnvState",
    "OnlineRLContext",
    "Policy",
    "TreeTensor",
    "gae",
    "gae_data",
    "get_epsilon_greedy_fn",
    "gym_spaces",
    "preserve_root_logger",
    "suppress_import_side_effects",
    "task",
]
