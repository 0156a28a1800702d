"""What a dataset requires of the other keys of a config, and the keys that are fitted to it."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch.utils import _pytree as pytree

from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.algorithms.muzero.spec import get_parts
from lzero_ext.data.datasets import Dataset, Episode

logger = logging.getLogger(__name__)


def check_dataset_keys(dataset: str | None, is_offline: bool, policy: Any, collector_count: int) -> None:
    """Raise `ValueError` unless the others allow the keys `dataset` and `offline`. `collector_count` is Ray's."""
    if dataset is None:
        if is_offline:
            raise ValueError("offline=true needs dataset=MINARI_ID_OR_PATH: a stored one is used only if repeated")
    elif not isinstance(policy, MuZeroConfig) or get_parts(policy.type).dynamics is None:
        raise ValueError(f"policy.type={policy.type} cannot learn from a dataset: use a type that learns a model")
    elif policy.use_counterfactuals or not policy.reanalyze_ratio:
        raise ValueError("dataset needs policy.reanalyze_ratio above 0, and policy.use_counterfactuals=false")
    elif is_offline and collector_count:
        raise ValueError("offline=true collects nothing: set ray.collectors=0")


def fit_policy_to_dataset(name: str, config: MuZeroConfig, is_offline: bool) -> dict[str, Any]:
    """Return the keys of `config` that must change for the dataset `name` to be learned from exactly and whole."""
    dataset, repeat, values = Dataset(name), config.action_repeat, dict[str, Any]()
    with dataset.wrap_errors():
        if repeat > 1 and not all(_follows_action_repeat(episode, repeat) for episode in dataset):
            values = {"action_repeat": 1, "discount_factor": config.discount_factor ** (1 / repeat)}
            logger.warning(
                "The dataset does not hold each action for policy.action_repeat=%d steps. Training with "
                "policy.action_repeat=1, and policy.discount_factor=%.4g for the same horizon.",
                repeat,
                values["discount_factor"],
            )
    row_count = dataset.step_count // values.get("action_repeat", repeat) + 2 * dataset.episode_count
    return values | {"replay_buffer_size": max(config.replay_buffer_size, row_count * (1 if is_offline else 2))}


def get_resumed_action_repeat(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored` keys under `policy` that `fit_policy_to_dataset` chose in place of the `requested` ones."""
    was_replaced = stored.get("action_repeat") == 1 and "action_repeat" in requested
    return {key: stored[key] for key in ("action_repeat", "discount_factor") if was_replaced and key in stored}


def _follows_action_repeat(episode: Episode, action_repeat: int) -> bool:
    decision_steps = np.arange(len(episode.rewards)) // action_repeat * action_repeat
    return all(np.array_equal(leaf, leaf[decision_steps]) for leaf in pytree.tree_leaves(episode.actions))
