"""An agent's policy as an ONNX file: observations in, the environment's own actions out, with no search."""

import contextlib
import io
import math
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from lzero_ext.algorithms.agent import BaseAgent
from lzero_ext.algorithms.loading import load
from lzero_ext.errors import RunError, UserError
from lzero_ext.utils.graphs.runtime import open_session
from lzero_ext.utils.serialization import write_atomic

OUTPUT_NAMES = ["action", "logits", "value"]
SAMPLE_COUNT = 256
TOLERANCE = 1e-3  # of an action's range
MAX_FLOAT32_OFFSET = 1e4  # in standard deviations: float32 rounds a feature with this mean by up to 6e-4 of one


class _ExportedPolicy(nn.Module):
    """Does in torch what `parse_mask` and `ActionSpec.decode` do around the agent's policy."""

    def __init__(self, agent: BaseAgent, has_mask: bool) -> None:
        super().__init__()
        self.policy, self._spec = agent.create_policy_module(), agent.spec.actions
        spec = self._spec
        self._dtype = getattr(torch, spec.dtype or ("int64" if spec.whole else "float32"))
        if spec.mask_format == "per_dimension" and spec.levels:
            # (dimensions, joint actions): the entry of the concatenated mask that each joint action needs
            indices = np.array(np.unravel_index(np.arange(spec.size), spec.levels))
            self._mask_indices = torch.tensor(indices + np.cumsum([0, *spec.levels[:-1]])[:, None])
        self._returns_indices = spec.is_discrete and has_mask and not spec.whole  # as `act` does on a grid
        if spec.is_discrete:
            self._table = torch.tensor(spec.get_dimensions(np.arange(spec.size), (spec.size,)))
        bounds_dtype = torch.float32 if self._dtype.itemsize <= 4 and self._dtype.is_floating_point else torch.float64
        self._low, self._high = torch.tensor([spec.low, spec.high], dtype=bounds_dtype)
        self._is_integer = torch.tensor(spec.is_integer)

    def forward(self, observation: Tensor, action_mask: Tensor | None = None) -> tuple[Tensor, ...]:
        spec = self._spec
        if action_mask is not None and spec.factors:
            action_mask = nn.functional.pad(action_mask.float(), (0, spec.factors.count(0)), value=1) > 0
        elif action_mask is not None and spec.mask_format == "per_dimension":
            action_mask = action_mask.float()[:, self._mask_indices].amin(1) > 0
        action, *predictions = self.policy(observation.flatten(1), action_mask)
        if self._returns_indices:
            return action, *predictions
        values = self._table[action] if spec.is_discrete else self._scale_to_bounds(action)
        return values.to(self._dtype).reshape(-1, *spec.shape), *predictions

    def _scale_to_bounds(self, action: Tensor) -> Tensor:
        if factors := self._spec.factors:
            *one_hots, continuous = action.split([*self._spec.choice_counts, factors.count(0)], 1)
            discrete = (2 * each.argmax(1) / max(1, each.shape[1] - 1) - 1 for each in one_hots)
            columns = iter(continuous.unbind(1) if 0 in factors else ())
            action = torch.stack([next(discrete if count else columns) for count in factors], 1)
        scaled = self._high / 2 + self._low / 2 + (self._high / 2 - self._low / 2) * action.to(self._low.dtype)
        scaled = scaled.maximum(self._low).minimum(self._high)
        return scaled.round().where(self._is_integer, scaled) if self._is_integer.any() else scaled


def export(run: str, out: Path, has_mask: bool = False) -> None:
    """Write the file only if onnxruntime, running it, acts as `load(run, simulations=0)` does."""
    agent = load(run)
    with contextlib.suppress(UserError):  # if it does not search
        agent.set_simulation_count(0)
    if has_mask and not agent.spec.actions.mask_size:
        raise UserError("--mask needs an agent with discrete actions")
    inputs = _sample_inputs(
        agent, has_mask or getattr(agent.spec, "game", None) is not None or agent.spec.actions.mask_format is not None
    )
    buffer, module = io.BytesIO(), _ExportedPolicy(agent, "action_mask" in inputs).eval()
    tensors = tuple(map(torch.from_numpy, inputs.values()))
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(  # the tracing exporter: the other would store this machine's paths
            module,
            tensors,
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=OUTPUT_NAMES,
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *OUTPUT_NAMES)},
            opset_version=17,
            dynamo=False,
        )
    model = onnx.load_from_string(buffer.getvalue())
    onnx.helper.set_model_props(model, {"action_repeat": str(agent.action_repeat)})
    content = model.SerializeToString()
    _check_actions(agent, inputs, open_session(content).run(None, inputs)[0])
    write_atomic(out, content)


def _sample_inputs(agent: BaseAgent, has_mask: bool) -> dict[str, np.ndarray]:
    """Sample observations (SAMPLE_COUNT, ...) with the training data's mean and standard deviation, and masks."""
    rng, shape = np.random.default_rng(0), agent.spec.observations.encoded_shape
    shape = (agent.history.frames, *shape) if agent.history.frames > 1 else shape
    noise = rng.standard_normal((SAMPLE_COUNT, math.prod(shape)), np.float32)
    mean, scale = agent.get_observation_statistics()
    needs_float64 = agent.spec.observations.needs_float64 and (np.abs(mean) > MAX_FLOAT32_OFFSET * scale).any()
    observations = mean.astype(np.float64 if needs_float64 else np.float32) + scale * noise
    actions = agent.spec.actions
    is_per_dimension = actions.mask_format == "per_dimension" and actions.levels
    sizes = actions.choice_counts or (actions.levels if is_per_dimension else None) or [actions.size]
    samples = [rng.random((SAMPLE_COUNT, size)) for size in sizes]
    mask = np.hstack([sample >= np.median(sample, axis=1, keepdims=True) for sample in samples])
    masks = {"action_mask": mask} if has_mask else {}
    return {"observation": observations.reshape(SAMPLE_COUNT, *(shape or (1,))), **masks}


def _check_actions(agent: BaseAgent, inputs: dict[str, np.ndarray], actions: np.ndarray) -> None:
    spec, shape = agent.spec.actions, agent.spec.observations.encoded_shape
    stacks, masks = inputs["observation"].reshape(SAMPLE_COUNT, -1, *shape), inputs.get("action_mask")
    agent.action_repeat = 1  # so that every frame is stacked
    for index, frames in enumerate(stacks.swapaxes(0, 1)):
        expected = agent.act_batch(frames, masks, np.full(SAMPLE_COUNT, index == 0))
    if masks is not None and spec.is_discrete and not spec.whole:
        actions = spec.get_dimensions(actions, (SAMPLE_COUNT,))
    tolerance = np.where(spec.is_integer, 0, TOLERANCE * np.subtract(spec.high, spec.low))
    errors = np.abs(actions.reshape(SAMPLE_COUNT, -1) - spec.flatten(expected, (SAMPLE_COUNT,)))
    mismatch_count = (errors > tolerance).any(1).sum()
    if mismatch_count > SAMPLE_COUNT // 100:  # rounding may break a near tie differently
        raise RunError(
            f"the export and the agent differ on {mismatch_count} of {SAMPLE_COUNT} observations: nothing was written"
        )
