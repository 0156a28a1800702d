"""Policies under test: SB3's PPO, DQN weights, or a run of this package. Only tensors and JSON are read from a file."""

import abc
import hashlib
import io
import json
import math
import os
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field

from lzero_ext.algorithms.loading import load
from lzero_ext.algorithms.model_file import get_model_path
from lzero_ext.algorithms.muzero.agent import MuZeroAgent
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.errors import UserError
from lzero_ext.spaces.actions import ActionSpec
from lzero_ext.training.run_directory import RunDirectory
from lzero_ext.utils.config import BaseConfig, NonNegativeFloat, PositiveFloat, flatten
from lzero_ext.utils.jit import jit
from lzero_ext.utils.serialization import read_yaml
from lzero_ext.utils.tensors import use_thread_count

type RecentObs = Sequence[Mapping[str, Any]]  # of consecutive steps, oldest first

MAX_BYTES = 100_000_000
STATISTICS_REQUEST = """\
it was trained under VecNormalize, whose statistics are not in the zip. With that VecNormalize as `env`, run:
  json.dump(dict(mean=env.obs_rms.mean.tolist(), var=env.obs_rms.var.tolist(), clip_obs=env.clip_obs, \
epsilon=env.epsilon), open({path!r}, "w"))
If it normalized only rewards, write {{"norm_obs": false}} to that file."""


class Policy(abc.ABC):
    """Maps observations (B, O) to action indices (B,) or float32 actions (B, A)."""

    inputs: tuple[int, ...]
    outputs: int
    discrete: bool
    action_repeat = frame_count = 1
    wrapper_statistics: Mapping[str, Any] = {}  # of the `NormalizeObservation` wrappers that it was trained under
    legacy = False  # whether it needs Highway's legacy observation

    def __init__(self, file: Path) -> None:
        self.name = file.name
        with file.open("rb") as stream:
            self.digest = hashlib.file_digest(stream, "sha256").hexdigest()

    def check_shapes(self, inputs: tuple[int, ...], outputs: int, discrete: bool) -> None:
        if (actual := (self.inputs, self.outputs, self.discrete)) != (inputs, outputs, discrete):
            actual_text, expected_text = (
                f"observations {shape} and {size} {'discrete' if is_discrete else 'continuous'} actions"
                for shape, size, is_discrete in (actual, (inputs, outputs, discrete))
            )
            raise UserError(f"the policy has {actual_text}, and this domain has {expected_text}")

    def reset(self) -> None:  # noqa: B027
        """Forget the previous rollout."""

    @abc.abstractmethod
    def check_env(self, env: GymnasiumEnv) -> None:
        """Raise `UserError` unless `select_action` can act in `env`."""

    @abc.abstractmethod
    def select_action(self, actions: ActionSpec, recent_obs: RecentObs, rng: np.random.Generator | None) -> Any:
        """`act` for the last of the obs dicts `recent_obs`. The result is the trainer's action."""

    @abc.abstractmethod
    def act(self, observations: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return the greedy actions, or sampled ones if `rng` is given and the policy is stochastic."""

    @abc.abstractmethod
    def get_hidden_activations(self, observations: np.ndarray) -> np.ndarray:
        """Return the activations of the last hidden layer."""


def load_policy(path: str | os.PathLike[str]) -> Policy:
    expanded_path = Path(path).expanduser()
    if expanded_path.is_dir() or expanded_path.suffix == ".safetensors":
        return AgentPolicy(expanded_path)
    file = expanded_path if expanded_path.exists() else Path(f"{expanded_path}.zip")
    if not file.is_file():
        raise UserError(f"there is no policy at {expanded_path}")
    try:
        if not file.stat().st_size:
            raise EOFError
        if not zipfile.is_zipfile(file):
            return MlpPolicy.from_dqn(file)
        with zipfile.ZipFile(file) as archive:  # torch's own files are archives too
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES:,} bytes")
            return MlpPolicy.from_ppo(file, archive) if "policy.pth" in archive.namelist() else MlpPolicy.from_dqn(file)
    except pickle.UnpicklingError:
        raise UserError(f"cannot load {file}: it holds something other than tensors, which could run code") from None
    except (LookupError, TypeError, AttributeError, EOFError):
        raise UserError(f"cannot load {file}: expected an SB3 PPO zip, or a state dict with fc1, fc2 and fc3") from None
    except (ValueError, RuntimeError, OSError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot load {file}: {error}") from None


@jit
def _apply_linear(inputs: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """A linear layer whose rounding, unlike BLAS's, is independent of the batch size. It skips zero inputs."""
    outputs = np.empty((len(inputs), len(bias)), np.float32)
    for n in range(len(inputs)):
        row = outputs[n]
        for j in range(len(bias)):
            row[j] = bias[j]
        for i in range(len(weight)):
            x = inputs[n, i]
            if x != 0:
                for j in range(len(bias)):
                    row[j] += x * weight[i, j]
    return outputs


def _relu(inputs: np.ndarray) -> np.ndarray:
    return np.maximum(inputs, 0)


class ObservationStatistics(BaseConfig):
    """The attributes of SB3's `VecNormalize` that a policy's actions depend on."""

    norm_obs: bool = True
    mean: list[float] = Field(default=[])
    var: list[NonNegativeFloat] = Field(default=[])
    clip_obs: PositiveFloat = 10.0
    epsilon: PositiveFloat = 1e-8


class MlpPolicy(Policy):
    _statistics: tuple[np.ndarray, np.ndarray, float] | None = None  # mean, standard deviation and clipping limit

    def __init__(self, file: Path, tensors: Mapping[str, Any], layers: list[str], activation: Any) -> None:
        super().__init__(file)
        arrays = {name: np.array(tensor.detach().float().numpy().T, order="C") for name, tensor in tensors.items()}
        self._layers = [(arrays[f"{name}.weight"], arrays[f"{name}.bias"]) for name in layers]
        self._tensors = [(torch.from_numpy(weight.T.copy()).T, torch.from_numpy(bias)) for weight, bias in self._layers]
        widths = [len(self._layers[0][0]), *(len(bias) for _, bias in self._layers)]
        if [(weight.shape, bias.ndim) for weight, bias in self._layers] != [(item, 1) for item in pairwise(widths)]:
            raise ValueError("its layers do not fit together")
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise ValueError("some of its weights are not finite")
        self.inputs, self.outputs, self.discrete = (widths[0],), widths[-1], "log_std" not in arrays
        self._activation, self._std = activation, np.exp(arrays.get("log_std", 0))

    @classmethod
    def from_dqn(cls, file: Path) -> "MlpPolicy":
        policy = cls(file, torch.load(file, "cpu", weights_only=True), ["fc1", "fc2", "fc3"], _relu)
        policy.legacy = True
        return policy

    @classmethod
    def from_ppo(cls, file: Path, archive: zipfile.ZipFile) -> "MlpPolicy":
        data = json.loads(archive.read("data"))
        tensors = torch.load(io.BytesIO(archive.read("policy.pth")), "cpu", weights_only=True)
        # SB3 pickles these settings, and also writes each as text.
        name = re.findall(r"\w+", data["policy_kwargs"].get("activation_fn", "Tanh"))[-1]
        if name not in ("Tanh", "ReLU"):
            raise ValueError(f"its activation is {name}, and only Tanh and ReLU are supported")
        if data.get("use_sde") or any("features_extractor" in key for key in tensors):
            raise ValueError("only a plain MlpPolicy is supported, without gSDE or a features extractor")
        layers = [
            key.removesuffix(".weight")
            for part in ("mlp_extractor.shared_net", "mlp_extractor.policy_net")
            for key in tensors
            if key.startswith(part) and key.endswith(".weight")
        ]
        policy = cls(file, tensors, [*layers, "action_net"], np.tanh if name == "Tanh" else _relu)
        statistics_file = file.with_suffix(".vecnormalize.json")
        if statistics_file.is_file():
            policy._load_statistics(statistics_file)
        elif data.get("_last_original_obs") is not None:  # SB3 sets it only under VecNormalize
            raise ValueError(STATISTICS_REQUEST.format(path=str(statistics_file)))
        return policy

    def _load_statistics(self, file: Path) -> None:
        """Read VecNormalize's statistics. They change the policy's actions, so they enter its digest."""
        try:
            statistics = ObservationStatistics.parse(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file}: {error}") from None
        if not statistics.norm_obs:
            return
        if not (len(statistics.mean),) == (len(statistics.var),) == self.inputs:
            raise ValueError(f"{file}: mean and var should each have {self.inputs[0]} values")
        self._statistics = (
            np.array(statistics.mean),
            np.sqrt(np.add(statistics.var, statistics.epsilon)),
            statistics.clip_obs,
        )
        self.digest = hashlib.sha256((self.digest + statistics.model_dump_json()).encode()).hexdigest()

    def _normalize(self, observations: np.ndarray) -> np.ndarray:
        if self._statistics is None:
            return observations
        mean, std, limit = self._statistics
        return ((observations - mean) / std).clip(-limit, limit).astype(np.float32)

    def get_hidden_activations(self, observations: np.ndarray) -> np.ndarray:
        observations = self._normalize(observations)
        for layer in self._layers[:-1]:
            observations = self._activation(_apply_linear(observations, *layer))
        return observations

    def check_env(self, env: GymnasiumEnv) -> None:
        actions, shape = env.actions, env.observations.encoded_shape
        is_box = not (actions.whole or actions.is_discrete or actions.factors or actions.parts)
        if not (is_box or (actions.whole and not actions.shape)):
            raise UserError(f"{self.name} takes only Discrete or Box actions, and not those of {env.cfg.gym_id}")
        # SB3 flattens an observation, but it also rescales an image.
        self.check_shapes(shape if env.is_uint8 else (math.prod(shape),), actions.size, actions.is_discrete)

    def select_action(self, actions: ActionSpec, recent_obs: RecentObs, rng: np.random.Generator | None) -> Any:
        outputs = self._get_outputs(recent_obs[-1]["observation"].reshape(1, -1).astype(np.float32), rng)[0]
        if self.discrete:
            return np.where(recent_obs[-1]["action_mask"], outputs, -np.inf).argmax()
        return actions.encode(outputs.reshape(actions.shape))

    def act(self, observations: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        outputs = self._get_outputs(observations, rng)
        return outputs.argmax(1) if self.discrete else np.minimum(np.maximum(outputs, -1), 1)

    def _get_outputs(self, observations: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """Return the logits or the unclipped actions (B, A), with sampling noise if `rng` is given."""
        outputs = (
            _apply_linear(self.get_hidden_activations(observations), *self._layers[-1])
            if self.discrete
            else self._get_mean_actions(observations)
        )
        if rng is not None and not self.legacy:  # a DQN has no distribution
            outputs += rng.gumbel(size=outputs.shape) if self.discrete else rng.normal(0, self._std, outputs.shape)
        return outputs

    def _get_mean_actions(self, observations: np.ndarray) -> np.ndarray:
        """Compute row by row in torch, as SB3 does: a rounding difference changes a chaotic episode's outcome."""
        means, activation = [], torch.tanh_ if self._activation is np.tanh else torch.relu_
        for observation in self._normalize(observations)[:, None]:
            row = torch.from_numpy(observation)
            for weight, bias in self._tensors[:-1]:
                row = activation(torch.addmm(bias, row, weight))
            means.append(torch.addmm(self._tensors[-1][1], row, self._tensors[-1][0]).numpy())
        return np.concatenate(means)


class AgentPolicy(Policy):
    """An agent from a run. It is deterministic, and starts a new action repeat in a restored state."""

    def __init__(self, run: Path) -> None:
        self._agent = agent = load(run)
        super().__init__(get_model_path(run, "best") if run.is_dir() else run)
        self.name, self.frame_count, self.wrapper_statistics = (
            run.absolute().name,
            agent.history.frames,
            agent.wrapper_statistics,
        )
        self.inputs, self.action_repeat = agent.spec.observations.shape, agent.action_repeat
        actions = agent.spec.actions
        self.discrete, self.outputs = actions.whole, actions.size if actions.whole else len(actions.low)
        if (config := RunDirectory(run if run.is_dir() else run.absolute().parent.parent.parent).config).is_file():
            self.legacy = flatten(read_yaml(config)).get("env.legacy_observation") is True

    def reset(self) -> None:
        self._agent.reset()

    def check_env(self, env: GymnasiumEnv) -> None:
        self._agent.spec.check_spaces(env.observations, env.actions, Path(self.name))

    def select_action(self, actions: ActionSpec, recent_obs: RecentObs, rng: np.random.Generator | None) -> Any:
        ages = range((self.frame_count - 1) * self.action_repeat, 0, -self.action_repeat)
        frames = [recent_obs[max(0, len(recent_obs) - 1 - age)]["observation"] for age in ages]
        self._agent.history.load(0, np.array(frames))
        with use_thread_count(1):
            action = self._agent.forward({0: recent_obs[-1]})[0]["action"]
        return action if actions.is_discrete else np.ravel(action)

    def act(self, observations: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        with use_thread_count(1):
            decisions = self._agent.forward({n: {"observation": item} for n, item in enumerate(observations)})
        decoded = [self._agent.spec.actions.decode(item["action"]) for item in decisions.values()]
        return np.array(decoded, int if self.discrete else np.float32)

    def get_hidden_activations(self, observations: np.ndarray) -> np.ndarray:
        if not isinstance(self._agent, MuZeroAgent):
            raise UserError("--coverage abs needs a planning agent, a PPO zip or DQN weights")
        with use_thread_count(1):
            return self._agent.model.encode({"observation": torch.from_numpy(observations)}).numpy()
