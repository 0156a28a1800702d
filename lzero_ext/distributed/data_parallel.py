"""Data parallelism under torchrun. Rank 0 runs the trainer, and every rank computes a part of each gradient.

`DistributedDataParallel` reduces gradients in autograd's hooks, so it needs an eager backward pass. On the walker's
config that was measured at 15 ms of CPU for each gradient, against 9 ms in the graph backend. So this module reduces
the graph's flat gradient with `torch.distributed`.
"""

import datetime
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils import _pytree as pytree

from lzero_ext.algorithms.base import RunSettings
from lzero_ext.algorithms.muzero.config import MuZeroConfig
from lzero_ext.algorithms.muzero.policy import Gradient
from lzero_ext.algorithms.muzero.targets import TrainBatch
from lzero_ext.distributed.registries import create_worker_algorithm
from lzero_ext.errors import UserError
from lzero_ext.training.config import ExperimentConfig
from lzero_ext.utils.signals import StopRequest

COLLECTIVE_TIMEOUT = datetime.timedelta(days=7)  # ranks wait through evaluations; torchrun ends them if rank 0 dies


def get_world_size() -> int:
    return int(os.environ["WORLD_SIZE"]) if distributed.is_available() and distributed.is_torchelastic_launched() else 1


def is_worker_rank() -> bool:
    return get_world_size() > 1 and os.environ["RANK"] != "0"


def init_process_group(cfg: ExperimentConfig) -> None:
    policy, world_size = cfg.policy, get_world_size()
    if not isinstance(policy, MuZeroConfig):
        raise UserError(f"torchrun requires the MuZero family: got policy.type={policy.type}")
    if (policy.reanalyzed_count or policy.batch_size) < 2 * world_size:
        raise UserError(f"policy.batch_size is too small for {world_size} ranks: each needs two reanalyzed sequences")
    if policy.device != "cpu":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    if not distributed.is_initialized():  # it stays initialized, for a program that trains again
        distributed.init_process_group("gloo" if policy.device == "cpu" else "nccl", timeout=COLLECTIVE_TIMEOUT)


def attach_rank_zero(algorithm: Any) -> None:
    """Make `algorithm` split each batch among the ranks."""
    world_size, compute_gradient = get_world_size(), algorithm.compute_gradient
    _scatter([algorithm.spec.get_layout()] * world_size)

    def compute_distributed_gradient(batch: TrainBatch) -> Gradient:
        # The loss weights are normalized over the whole batch, so the gradients of the shards add up.
        shards = [_get_shard(batch, rank) for rank in range(world_size)]
        _scatter([None, *shards[1:]])
        vector, reports = _reduce_gradients(algorithm, compute_gradient, shards[0])
        metrics = {name: sum(report[name] for report, _ in reports) for name in reports[0][0]}
        metrics["largest_value"] = max(report["largest_value"] for report, _ in reports)
        td_errors = np.empty(batch.action.shape[1], np.float32)
        for rank, (_, errors) in enumerate(reports):
            td_errors[rank::world_size] = errors
        return Gradient(vector, metrics, td_errors)

    algorithm.compute_gradient, algorithm.uses_learner_process = compute_distributed_gradient, False


def release_worker_ranks(run_directory: Path) -> None:
    _scatter([run_directory] * get_world_size())


def run_worker_rank(cfg: ExperimentConfig) -> Path:
    """Compute gradients for rank 0, until it sends the run's directory."""
    run = RunSettings(saved_state={"layout": _scatter(None)})
    algorithm = create_worker_algorithm(cfg.env.model_dump(), cfg.policy.model_dump(), run, device=cfg.policy.device)
    with StopRequest():  # rank 0 gets the signal too, and needs this rank until it has saved
        while not isinstance(shard := _scatter(None), Path):
            _reduce_gradients(algorithm, algorithm.compute_gradient, shard)
    return shard


def _get_shard(batch: TrainBatch, rank: int) -> TrainBatch:
    columns = slice(rank, None, get_world_size())
    shard = pytree.tree_map_only(np.ndarray, lambda array: array[:, columns], batch._replace(info=None))
    return shard._replace(info=batch.info)


def _reduce_gradients(algorithm: Any, compute_gradient: Any, shard: TrainBatch) -> tuple[torch.Tensor, list[Any]]:
    """Broadcast rank 0's weights. Return the sum of the gradients, and each rank's metrics and TD errors."""
    for name in ("model", "target_model"):
        distributed.broadcast(algorithm.weight_vectors[name], 0)
    gradient, reports = compute_gradient(shard), [None] * get_world_size()
    distributed.reduce(gradient.vector, 0)
    distributed.gather_object(gradient[1:], None if is_worker_rank() else reports)
    return gradient.vector, reports


def _scatter(messages: list[Any] | None) -> Any:
    """Rank 0 passes one message for each rank, and every rank gets its own."""
    received = [None]
    distributed.scatter_object_list(received, messages)
    return received[0]
