"""MuZero as a DI-engine policy, from top to bottom: act, store, sample, compute the loss, update.

targets.py builds the batch and the targets. Shapes: B sequences of U steps.
"""

import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lzero_ext.algorithms.base import Algorithm, Decisions, Observations, RunSettings
from lzero_ext.algorithms.muzero.agent import MuZeroAgent
from lzero_ext.algorithms.muzero.config import RELABELING_DEFAULTS, RELABELING_KEYS, MuZeroConfig
from lzero_ext.algorithms.muzero.planner import (
    ExplorationParams,
    Parts,
    Planner,
    Roots,
    SearchOutput,
    check_finite_outputs,
)
from lzero_ext.algorithms.muzero.sampling import NEVER_REANALYZED, SequenceSampler, create_goals
from lzero_ext.algorithms.muzero.scaling import Scaler
from lzero_ext.algorithms.muzero.schedule import Explorer, Schedule
from lzero_ext.algorithms.muzero.spec import MuZeroSpec, check_memory, create_spec, load_initial_weights
from lzero_ext.algorithms.muzero.targets import Targets, TrainBatch, UpdateInfo, build_train_batch, compute_targets
from lzero_ext.data.replay_buffer import Field, ReplayBuffer, Transition
from lzero_ext.data.samplers import PrioritizedSampler
from lzero_ext.data.transforms import CountBonus, declare_counterfactual_fields
from lzero_ext.envs.adapter import GymnasiumEnv
from lzero_ext.envs.counterfactuals import Counterfactuals
from lzero_ext.envs.masks import get_stored_mask
from lzero_ext.envs.symmetries import find_symmetries
from lzero_ext.envs.vector import StepResult
from lzero_ext.errors import DivergedError
from lzero_ext.models.world_model import UnrollOutput
from lzero_ext.utils.config import merge
from lzero_ext.utils.graphs.backend import StructuredGraphFunction
from lzero_ext.utils.optimizer import Optimizer, OptimizerConfig, flatten_parameters
from lzero_ext.utils.serialization import State
from lzero_ext.utils.tensors import Weights, as_arrays, as_tensors, seed_torch

MAX_DECODER_TARGET = 20.0  # in standard deviations: a feature may start to vary after its scale was measured
MODEL_NAMES = ("model", "target_model", "ema_model", "acting_model")


class Gradient(NamedTuple):
    vector: Tensor  # of all parameters, flattened
    metrics: dict[str, float]
    td_errors: np.ndarray  # (B,) of each sequence's first value, in reward units


class MuZeroPolicy(Algorithm):
    """The base of the family. A variant is a subclass with other `parts` and `defaults`: see variants.py."""

    config_class = MuZeroConfig
    parts: ClassVar[Parts] = Parts()
    updates_per_block = 8  # searches are cheaper in large batches, but their targets should be recent

    settings: MuZeroConfig
    spec: MuZeroSpec
    replay_buffer: ReplayBuffer

    def setup(self, env: GymnasiumEnv, run: RunSettings) -> None:
        config = self.settings
        self.spec = spec = create_spec(env, config, run.saved_state and run.saved_state["layout"])
        self.observation_keys = list(spec.observation_fields)
        self.replay_buffer = self._create_buffer(env, run)
        check_memory(spec, config, self.updates_per_block)
        self.model = spec.create_model(run.weight_seed)
        if config.model_path is not None and run.saved_state is None:
            load_initial_weights(self.model, spec, config.model_path)
        self.model.to(config.device)
        self.target_model = copy.deepcopy(self.model)  # value targets bootstrap from it
        self.ema_model = copy.deepcopy(self.model)  # is evaluated and saved
        self.acting_model = copy.deepcopy(self.model)  # collects and reanalyzes, and is constant while updates run
        models = [getattr(self, name) for name in MODEL_NAMES]
        self.weight_vectors = dict(zip(MODEL_NAMES, map(flatten_parameters, models), strict=True))
        for model in models[1:]:
            model.requires_grad_(False)
        optimizer_config = OptimizerConfig(**config.model_dump(include=set(OptimizerConfig._fields)))
        self.optimizer = self._optimizer = Optimizer(self.model, self.weight_vectors["model"], optimizer_config)
        self._learn_model, self._collect_model, self._eval_model = self.model, self.acting_model, self.ema_model
        is_builtin = self.model.is_builtin and type(self).compute_losses is MuZeroPolicy.compute_losses
        self._gradient_function = StructuredGraphFunction(
            self._compute_losses_and_gradient, self.model.device, is_builtin
        )

        simulator = None if self.parts.dynamics else env.simulator or spec.create_simulator()
        self.planner = Planner(self.acting_model, config, self.parts, simulator)
        self._eval_agent = MuZeroAgent(self.ema_model, spec, simulator)
        self.schedule, self._rng = Schedule(config, self.progress, run), np.random.default_rng(run.acting_seed)
        self._explorer, self._weight_seed = Explorer(spec.actions, config, self._rng), run.weight_seed
        rng, symmetries = (
            np.random.default_rng(run.sampling_seed),
            find_symmetries(env) if config.use_symmetries else (),
        )
        goals = create_goals(env) if config.use_hindsight else None
        self.sampler = SequenceSampler(
            self.replay_buffer, spec, self.schedule, self.reanalyze, self.acting_model, rng, symmetries, goals
        )
        self._scaler = Scaler(models, self.replay_buffer, spec.split_observation(env.observation_range), config)

    # Acting

    def _forward_collect(self, data: Observations) -> Decisions:
        config, env_ids, roots = self.settings, list(data), self.spec.create_roots(data.values())
        if self.schedule.is_warming_up:
            actions, _ = self._explorer.sample_random_actions(env_ids, roots.action_mask, 1.0)
            return {
                i: {"action": actions[row], "policy_target": 0.0, "policy_weight": 0.0} for row, i in enumerate(data)
            }
        if config.collect_with_pure_policy:
            output = self.planner.sample_action(roots, self._get_exploration_params(has_root_noise=False))
        else:
            output = self.planner.search(roots, config.num_simulations, self._get_exploration_params(True))
        actions = self._explorer.select_exploration_actions(output, env_ids)
        if epsilon := self.schedule.epsilon:
            random_actions, is_random = self._explorer.sample_random_actions(env_ids, roots.action_mask, epsilon)
            actions[is_random] = random_actions[is_random]
        return {
            i: {
                "action": actions[row],
                "policy_target": output.policy_target[row],
                "policy_weight": output.policy_weight[row],
            }
            for row, i in enumerate(data)
        }

    def reanalyze(self, roots: Roots) -> SearchOutput:
        exploration = self._get_exploration_params(self.settings.reanalyze_noise)
        return self.planner.search(roots, self.settings.num_simulations, exploration)

    def _get_exploration_params(self, has_root_noise: bool) -> ExplorationParams:
        dirichlet = (self.settings.root_dirichlet_alpha, self.settings.root_noise_weight) if has_root_noise else None
        return ExplorationParams(self._rng, self.schedule.std, dirichlet, self.schedule.temperature)

    # Storing

    def _create_buffer(self, env: GymnasiumEnv, run: RunSettings) -> ReplayBuffer:
        config, actions = self.settings, self.spec.actions
        immutable = {
            **{key: Field((math.prod(each.shape),), each.dtype) for key, each in self.spec.observation_fields.items()},
            "action_mask": Field((actions.mask_size,), bool),
            **dict.fromkeys(("to_play", "chance", "step"), Field((), np.int32)),
            **(declare_counterfactual_fields(env.rm_state_count) if config.use_counterfactuals else {}),
        }
        mutable = {
            "action": Field((), np.int64) if actions.is_discrete else Field((actions.size,)),
            "policy_target": Field((self.spec.create_distribution().output_size,)),
            **dict.fromkeys(("policy_weight", "reward"), Field()),
            "terminated": Field((), bool),
            "search_value": Field(default=0.0),
            "reanalyzed_at_update": Field((), np.int64, default=NEVER_REANALYZED),
            **({"is_demonstration": Field((), bool, default=False)} if run.has_dataset else {}),
        }
        capacity, self._rm_state_count = config.replay_buffer_size, env.rm_state_count * config.use_counterfactuals
        buffer = self.create_replay_buffer(run, capacity, immutable, mutable, config.model.frame_stack_num)
        if config.use_priority:
            buffer.sampler = PrioritizedSampler(capacity, config.priority_prob_alpha, config.priority_prob_beta)
        return buffer

    def get_observation_fields(self, obs: Mapping[str, Any]) -> dict[str, Any]:
        observation = obs["observation"].ravel()
        fields = {
            **self.spec.split_observation(observation),
            "action_mask": get_stored_mask(obs),
            "to_play": obs.get("to_play", -1),
            "chance": obs.get("chance", 0),
            "step": obs.get("timestep", 0) // self.action_repeat,
        }
        if self._rm_state_count:
            fields |= Counterfactuals.at_start(self._rm_state_count)._asdict()
        if self.settings.exploration_bonus:  # an observation is counted by its embedding, if it has one
            features = observation[: len(observation) - self._rm_state_count].astype(self.spec.flat_dtype)
            fields["bucket"] = CountBonus.get_bucket(obs.get("Embedding", features))
        return fields

    def _process_transition(self, obs: object, policy_output: dict[str, Any], timestep: StepResult) -> dict[str, Any]:
        """Return the fields of a `Transition`."""
        terminated = timestep.terminated or any(info.get("terminal_for_bootstrap") for info in timestep.infos)
        fields = self.get_observation_fields(timestep.obs) | policy_output
        fields["reward"], fields["terminated"] = timestep.reward, terminated and not self.settings.ignore_done
        if timestep.played_action is not None:
            fields["action"] = timestep.played_action
        if self._rm_state_count:
            fields |= functools.reduce(
                Counterfactuals.then, (info["counterfactuals"] for info in timestep.infos)
            )._asdict()
        return fields

    def store(self, transitions: Sequence[Transition]) -> None:
        for transition in transitions:
            index = self.replay_buffer.add(transition)
            if self.sampler.count_bonus:
                self.sampler.count_bonus.update_counts(index, transition.fields["bucket"])

    # Sampling

    def get_scheduled_update_count(self) -> int:
        return self.schedule.scheduled_update_count

    def sample_batches(self, count: int) -> list[TrainBatch]:
        if self.progress.updates == 0 and self.settings.model_path is None:
            self._scaler.update_observation_statistics()
            self._scaler.reset_supports()
        batches = []
        for index, sequences in enumerate(self.sampler.sample(count), self.progress.updates):
            batch = build_train_batch(sequences, self.model, self.spec.players, self.schedule, self._rng)
            info = UpdateInfo(
                index + 1, self.schedule.get_learning_rate(index), sequences.indices[0], self.replay_buffer.insert_count
            )
            batches.append(batch._replace(info=info))
        return batches

    # The loss

    def compute_losses(self, batch: TrainBatch, targets: Targets, output: UnrollOutput) -> dict[str, Tensor]:
        """Return the scalar terms of the loss by name. Their sum is minimized.

        `batch` holds tensors here. `batch.loss_weight` (U, B) averages a term over the valid steps.
        """
        config, model = self.settings, self.model

        def average(loss: Tensor) -> Tensor:
            return (loss * batch.loss_weight).sum()

        support, losses, binned_target = model.value_function.support, {}, targets.value
        if output.advantage is not None:  # it and the binned heads each fit what the other leaves
            binned_target = targets.value - output.advantage.detach()
            error = targets.value[0] - support.decode(output.value_logits[:, 0].detach()).mean(0) - output.advantage[0]
            losses["advantage_loss"] = (
                config.value_loss_weight * ((error - error.mean()) / model.reward_unit).square().mean()
            )
        value_target = support.encode(binned_target) * batch.loss_weight[..., None]
        losses["value_loss"] = config.value_loss_weight * -(output.value_logits.log_softmax(-1) * value_target).sum()
        if (unroll := output.dynamics) is not None and targets.dynamics is not None:
            not_terminated = batch.flags[..., 0]
            flag_loss = functional.binary_cross_entropy_with_logits(unroll.flag_logits, batch.flags, reduction="none")
            losses["reward_loss"] = config.reward_loss_weight * average(unroll.reward_loss + flag_loss.sum(-1))
            # Nothing reads a latent after a terminal state, and matching it would blur the others.
            consistency = (
                functional.mse_loss(unroll.latent, targets.dynamics.latent, reduction="none")
                * not_terminated[..., None]
            )
            losses["consistency_loss"] = config.ssl_loss_weight * average(consistency.mean(-1))
            if model.decoder is not None and config.decoder_loss_weight:
                observed = model.get_decoder_target(batch.observation).clamp(-MAX_DECODER_TARGET, MAX_DECODER_TARGET)
                error = functional.mse_loss(model.decoder(unroll.latent), observed[1:], reduction="none")
                losses["decoder_loss"] = config.decoder_loss_weight * average(error.mean(-1))
                if self.spec.actions.factors:  # each dimension's advantage is linear, so the latent must keep its cue
                    error = functional.mse_loss(model.decoder(output.latent[0]), observed[0])
                    losses["reconstruction_loss"] = config.decoder_loss_weight * error
            if output.value_residual_logits is not None:
                with torch.no_grad():
                    real, predicted = (
                        self.target_model.predict(each)[1] for each in (targets.dynamics.latent, unroll.latent)
                    )
                error = model.value_function.support.compute_loss(output.value_residual_logits, real - predicted)
                losses["value_residual_loss"] = average(error * not_terminated)
            if unroll.chance_loss is not None and unroll.commitment_loss is not None:
                losses["chance_loss"] = average(
                    unroll.chance_loss + config.commitment_loss_weight * unroll.commitment_loss
                )

        # The policy has targets for the first steps of the first sequences only.
        latent = output.latent[: len(batch.policy_target), : batch.policy_target.shape[1]]
        policy_output = model.policy_head(latent.detach() if model.value_function.is_q_function else latent)
        policy_loss = model.distribution.compute_loss(policy_output, batch.policy_target, config.policy_entropy_weight)
        losses["policy_loss"] = config.policy_loss_weight * (policy_loss * batch.policy_weight).sum()
        if model.user_encoder is not None:
            losses |= model.user_encoder.compute_losses(batch.observation, batch.action, batch.reward)
        return losses

    def _compute_losses_and_gradient(self, batch: TrainBatch) -> dict[str, Tensor]:
        """The part of an update that runs as one graph: targets, unroll, loss and gradient."""
        model, targets = self.model, compute_targets(batch, self.target_model, self.settings)
        try:
            model.train()
            with torch.enable_grad():
                output = model.unroll(batch.observation, batch.action, targets.dynamics)
                losses = self.compute_losses(batch, targets, output)
                losses["total_loss"] = functools.reduce(torch.add, losses.values())
                gradients = torch.autograd.grad(losses["total_loss"], self.optimizer.parameters, materialize_grads=True)
        finally:
            model.eval()
        sizes = targets.value.abs()
        if targets.dynamics is not None:
            sizes = sizes.maximum(model.dynamics.get_reward_targets(batch.reward).abs())
        value = model.value_function.support.decode(output.value_logits[0, 0].detach())
        if output.advantage is not None:
            value = value + output.advantage[0].detach()
        return {
            **losses,
            "largest_value": (sizes * batch.is_valid).amax(),
            "td_errors": (value - targets.value[0]).abs() / model.reward_unit,
            "gradient": torch.cat([each.ravel() for each in gradients]),
        }

    # Updating

    def compute_gradient(self, batch: TrainBatch) -> Gradient:
        assert batch.info is not None
        # A user's module may draw from the global generator, as dropout does.
        with seed_torch(None if self._gradient_function.is_traceable else self._weight_seed + batch.info.number):
            outputs = self._gradient_function(batch._replace(info=None))
        vector, td_errors = outputs.pop("gradient"), outputs.pop("td_errors").cpu().numpy()
        return Gradient(vector, {name: each.item() for name, each in outputs.items()}, td_errors)

    def _forward_learn(self, data: TrainBatch) -> dict[str, Any]:
        """Take one gradient step. A step that would make the weights non-finite raises instead."""
        assert data.info is not None
        config, vectors = self.settings, self.weight_vectors
        gradient, metrics, td_errors = self.compute_gradient(data)
        metrics["grad_norm"] = math.sqrt(gradient @ gradient)
        for name, metric in metrics.items():
            if not math.isfinite(metric):
                raise DivergedError(f"{name} became {metric}: try a lower policy.learning_rate")
        self.optimizer.step(gradient, metrics["grad_norm"], data.info.learning_rate)
        vectors["ema_model"].lerp_(vectors["model"], config.average_update_theta)
        if config.target_update_freq is None:
            vectors["target_model"].lerp_(vectors["model"], config.target_update_theta)
        elif data.info.number % config.target_update_freq == 0:
            vectors["target_model"].copy_(vectors["model"])
        return {**metrics, "cur_lr": data.info.learning_rate, "td_errors": td_errors}

    def run_updates(self, batches: Sequence[TrainBatch]) -> State:
        """The trainer's entry. `learn_mode.forward` is `_forward_learn`, which calls the functions above it."""
        outputs = [self.learn_mode.forward(batch) for batch in batches]
        infos = [batch.info for batch in batches if batch.info]
        return {
            "td_errors": np.concatenate([each.pop("td_errors") for each in outputs]),
            "rows": np.concatenate([info.rows for info in infos]),
            "insert_count": infos[0].insert_count,
            "largest_value": max(each["largest_value"] for each in outputs),
            "metrics": outputs[-1],
        }

    def prepare_updates(self, batches: Sequence[TrainBatch], previous_output: State | None) -> None:
        """Apply the previous block's priorities and weights, and renew the scales."""
        buffer, config = self.replay_buffer, self.settings
        if previous_output:
            if buffer.sampler:
                is_stored = buffer.is_unchanged_since(previous_output["rows"], previous_output["insert_count"])
                buffer.sampler.update_priorities(
                    previous_output["rows"][is_stored], previous_output["td_errors"][is_stored]
                )
            self._scaler.expand_supports(previous_output["largest_value"])
            self.weight_vectors["acting_model"].copy_(self.weight_vectors["model"])
        indices = [batch.info.number for batch in batches if batch.info]
        if config.rescale_freq and config.model_path is None and any(i % config.rescale_freq == 0 for i in indices):
            self._scaler.update_observation_statistics()

    @torch.no_grad()
    def prepare_evaluation(self) -> None:
        """Weights can be finite, and yet so large that the outputs are not."""
        arrays = self.sampler.get_roots(np.zeros(1, int)).observation
        latent = self.model.encode(
            {key: torch.as_tensor(each, device=self.model.device) for key, each in arrays.items()}
        )
        check_finite_outputs(self.model.predict(latent)[1].cpu().numpy())

    # Configuration and checkpoints

    @classmethod
    def get_defaults(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        config = MuZeroConfig.parse({key: values.get(key, False) for key in RELABELING_KEYS}, "policy.")
        relabels = config.use_counterfactuals or config.use_hindsight
        return merge(cls.defaults, RELABELING_DEFAULTS) if relabels else cls.defaults

    @classmethod
    def create_agent(cls, header: State, weights: Weights) -> MuZeroAgent:
        return MuZeroAgent.from_checkpoint(header, weights)

    def state_dict(self) -> State:
        bonus = self.sampler.count_bonus
        return {
            **{name: as_arrays(getattr(self, name).state_dict()) for name in MODEL_NAMES},
            "layout": self.spec.get_layout(),
            "optimizer": self.optimizer.to_arrays(),
            "acting_rng": self._rng.bit_generator.state,
            "sampling_rng": self.sampler.rng.bit_generator.state,
            "explorer": self._explorer.state_dict(),
            "buffer_reanalysis_count": self.sampler.buffer_reanalysis_count,
            "count_bonus": bonus and bonus.state_dict(len(self.replay_buffer)),
        }

    def load_state_dict(self, state: State) -> None:
        for name in MODEL_NAMES:
            getattr(self, name).load_state_dict(as_tensors(state[name]))
        self.optimizer.load_arrays(state["optimizer"])
        self._rng.bit_generator.state, self.sampler.rng.bit_generator.state = state["acting_rng"], state["sampling_rng"]
        self._explorer.load_state_dict(state["explorer"])
        self.sampler.buffer_reanalysis_count = int(state["buffer_reanalysis_count"])
        if self.sampler.count_bonus:
            self.sampler.count_bonus.load_state_dict(state["count_bonus"])
