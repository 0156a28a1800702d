"""A network's weights as one vector in shared memory, and torch's fused optimizer step on that vector.

This calls the functions of `torch.optim`, and not its classes. Constructing one imports TorchDynamo, which was measured
at 1.9 CPU-seconds and 170 MB, beside 4.3 CPU-seconds for all other imports. A class also adds 0.08 ms to each step.
"""

import math
import mmap
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from lzero_ext.errors import UserError
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import as_arrays, as_tensors


def copy_to_shared_memory(tensor: Tensor) -> Tensor:
    """Return a copy that a forked process shares, if it is on the CPU. `/dev/shm`, which may be small, is not used."""
    if not tensor.is_cpu:
        return tensor.clone()
    return torch.frombuffer(mmap.mmap(-1, tensor.nbytes), dtype=tensor.dtype).view(tensor.shape).copy_(tensor)


@torch.no_grad()
def flatten_parameters(network: nn.Module) -> Tensor:
    """Make the network's float32 tensors views of one shared vector, and return it. Trainable parameters come first."""
    tensors = sorted([*network.parameters(), *network.buffers()], key=lambda tensor: not tensor.requires_grad)
    floats = [tensor for tensor in tensors if tensor.dtype == torch.float32]
    vector = copy_to_shared_memory(torch.cat([tensor.ravel() for tensor in floats]))
    for tensor, view in zip(floats, vector.split([tensor.numel() for tensor in floats]), strict=True):
        tensor.data = view.view(tensor.shape)
    for tensor in tensors:
        if tensor.dtype != torch.float32:
            if tensor.requires_grad:
                raise UserError(f"trainable parameters should be float32: got {tensor.dtype}. Cast them in `forward`")
            tensor.data = copy_to_shared_memory(tensor)
    return vector


class OptimizerConfig(NamedTuple):
    weight_decay: float = 0.0
    grad_clip_value: float = math.inf
    optim_type: str = "Adam"
    momentum: float = 0.0  # of SGD


class Optimizer:
    def __init__(self, network: nn.Module, vector: Tensor, config: OptimizerConfig) -> None:
        """`vector` is from `flatten_parameters(network)`."""
        trainable = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._names, self.parameters = list(trainable), list(trainable.values())
        self._weights, self._config = vector[: sum(weight.numel() for weight in self.parameters)], config
        names = ("momentum_buffer",) if config.optim_type == "SGD" else ("exp_avg", "exp_avg_sq")
        self._moments = {name: copy_to_shared_memory(torch.zeros_like(self._weights)) for name in names}
        self._step_count = copy_to_shared_memory(vector.new_zeros(()))

    def step(self, gradient: Tensor, norm: float, learning_rate: float) -> None:
        """`gradient` is flattened, has the L2 norm `norm`, and is clipped in place."""
        config, moments = self._config, [[moment] for moment in self._moments.values()]
        if norm > config.grad_clip_value:
            gradient *= config.grad_clip_value / norm
        options: State = {"lr": learning_rate, "weight_decay": config.weight_decay, "fused": True, "maximize": False}
        if config.optim_type == "SGD":
            options |= {"momentum": config.momentum, "dampening": 0.0, "nesterov": False}
            sgd([self._weights], [gradient], [*moments[0]], **options)
        else:
            options |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
            options["decoupled_weight_decay"] = config.optim_type == "AdamW"
            adam([self._weights], [gradient], moments[0], moments[1], [], [self._step_count], **options)

    def state_dict(self) -> dict[str, dict[str, Tensor]]:
        """Return views of the moments, by parameter name."""
        sizes = [weight.numel() for weight in self.parameters]
        views = {kind: vector.split(sizes) for kind, vector in self._moments.items()}
        return {
            name: {
                "step": self._step_count,
                **{kind: parts[index].view(parameter.shape) for kind, parts in views.items()},
            }
            for index, (name, parameter) in enumerate(zip(self._names, self.parameters, strict=True))
        }

    def load_state_dict(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        views = self.state_dict()
        for name, moments in state.items():
            for kind, moment in moments.items():
                if moment.shape != views[name][kind].shape:
                    raise ValueError("its optimizer state does not fit its network")
                views[name][kind].copy_(moment)

    def to_arrays(self) -> State:
        return {name: as_arrays(moments) for name, moments in self.state_dict().items()}

    def load_arrays(self, state: State) -> None:
        self.load_state_dict({name: as_tensors(arrays) for name, arrays in state.items()})
