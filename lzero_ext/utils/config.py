"""The base class of every group of config keys: strict validation, error messages, and command-line values."""

import ast
import contextlib
import difflib
import functools
import json
import operator
import re
import textwrap
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from lzero_ext.errors import UserError

BOOLEANS = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(("false", "no", "off", "n", "0"), False)
# A lowercase m is also a million, so that `1m` is a budget. It never stands for milli.
MULTIPLIERS = {"k": 10**3, "m": 10**6}
# For each key, the abbreviations and the names in Stable-Baselines3, CleanRL and RLlib. They are only suggested.
KEY_ALIASES = {
    "max_env_step": "steps timesteps total_timesteps total_steps max_steps num_steps n_timesteps budget frames",
    "max_train_iter": "iterations iters updates num_updates",
    "exp_name": "name run_name out output output_dir logdir log_dir save_dir tensorboard_log",
    "seed": "random_seed random_state",
    "env_id": "id task game gym_id",
    "collector_env_num": "n_envs num_envs nenvs envs num_workers workers",
    "n_evaluator_episode": "n_eval_episodes eval_episodes",
    "max_episode_steps": "time_limit horizon episode_length",
    "stop_value": "reward_threshold goal target_reward",
    "policy.type": "algo algorithm agent",
    "learning_rate": "lr step_size",
    "discount_factor": "gamma discount",
    "batch_size": "bs batch minibatch_size train_batch_size",
    "replay_buffer_size": "buffer buffer_size replay_size memory_size",
    "random_collect_steps": "learning_starts warmup warmup_steps start_steps",
    "replay_ratio": "train_freq train_frequency utd",
    "update_per_collect": "gradient_steps",
    "target_update_theta": "tau polyak",
    "target_update_freq": "target_update_interval target_network_frequency",
    "td_lambda": "lambda lam gae_lambda",
    "td_steps": "n_step n_steps nstep",
    "num_simulations": "sims n_sims num_sims simulations",
    "num_unroll_steps": "unroll",
    "action_repeat": "frame_skip frameskip",
    "frame_stack_num": "n_stack frame_stack",
    "hidden_size": "net_arch hidden hidden_dim width",
    "optim_type": "optimizer optimiser optim opt optimizer_class",
    "weight_decay": "wd l2",
    "grad_clip_value": "max_grad_norm grad_clip",
    "policy_entropy_weight": "ent_coef entropy_coef entropy_coeff",
    "value_loss_weight": "vf_coef vf_loss_coeff",
    "use_priority": "per prioritized_replay",
    "eps.start": "exploration_initial_eps start_e epsilon",
    "eps.end": "exploration_final_eps end_e",
    "eps.decay": "exploration_fraction",
    "device": "gpu cuda use_cuda",
    "num_threads": "threads",
}


def parse_number(text: str) -> int | float:
    """Parse 5, 1e6, 50_000, 1,000,000, 100k or 1.5M. Raise `ValueError` for other text, also the ambiguous 1,000."""
    text = text.strip().lower()
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3}){2,}", text):
        text = text.replace(",", "")
    if match := re.fullmatch(r"(-?\d+(?:\.\d+)?) ?([km])", text):
        return float(Decimal(match[1]) * MULTIPLIERS[match[2]])
    with contextlib.suppress(ValueError):
        return int(text)
    return float(text)


def parse_untyped(text: str) -> Any:
    """Parse command-line text for a key with no declared type: a Python literal, flow-style YAML or a string."""
    text = str(text)
    if (word := text.strip().lower()) in ("true", "false", "null"):
        return json.loads(word)
    for parse in (int, float):
        with contextlib.suppress(ValueError):
            return parse(text)
    if word == "none" or word.startswith(tuple("[{('\"")):
        for parse_literal in (ast.literal_eval, YAML(typ="safe", pure=True).load):
            with contextlib.suppress(ValueError, TypeError, SyntaxError, YAMLError):
                return parse_literal(text.strip())
    return text


def match_choice(text: str, choices: Iterable[str]) -> str:
    """Return the one choice that differs from `text` only in case and separators, or else `text`."""
    matches = {choice for choice in choices if _normalize(choice) == _normalize(text)}
    return matches.pop() if len(matches) == 1 else text


def find_aliased_key(name: str, keys: Iterable[str]) -> str | None:
    """Return the dotted path in `keys` for which `name` is an alias."""
    aliases = {alias: key for key, names in KEY_ALIASES.items() for alias in names.split()}
    ending = f".{aliases.get(match_choice(name, aliases))}"
    return next((key for key in keys if f".{key}".endswith(ending)), None)


def _normalize(text: str) -> str:
    return re.sub(r"[\s_-]", "", text).lower()


def _coerce_integer(value: object) -> object:
    """Convert an integral float, such as 1e6, or a NumPy integer to `int`."""
    is_integer = isinstance(value, np.integer) or (isinstance(value, float) and value.is_integer())
    return int(typing.cast(float, value)) if is_integer else value


def parse_list(value: object) -> object:
    """Convert 8, (8, 8) or the text 8,8 to a list."""
    if isinstance(value, str):
        return [int(item) if item.strip().isdecimal() else item for item in value.strip(" []()").split(",") if item]
    return list(value) if isinstance(value, list | tuple) else [value]


def parse_names(value: object) -> object:
    """Convert a tuple, or the text a,b or [a, b], to a list."""
    if isinstance(value, str):
        return [name for token in value.strip(" []()").split(",") if (name := token.strip(" '\""))]
    return list(value) if isinstance(value, tuple) else value


Int = Annotated[int, BeforeValidator(_coerce_integer)]
PositiveInt = Annotated[Int, Field(ge=1)]
IntList = Annotated[list[PositiveInt], BeforeValidator(parse_list)]
PositiveFloat = Annotated[float, Field(gt=0)]
NonNegativeFloat = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
DirectoryPath = Annotated[str, Field(min_length=1), BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v)]


class CommandLineValue(str):
    """A value as typed on the command line. Its key's declared type decides how it is read."""


class KeyInfo(NamedTuple):
    path: str
    type: str
    meaning: str


class BaseConfig(BaseModel):
    """A group of keys. Each field is a key's one declaration, and the string under it is the key's help."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        protected_namespaces=(),
    )

    @field_validator("*", mode="before")
    @classmethod
    def _parse_text(cls, value: object, info: ValidationInfo) -> object:
        """Convert a string to the declared type of its key. In a file, a string for a `str` key is literal."""
        if not isinstance(value, str):
            return value
        type_names = _format_type(cls.model_fields[str(info.field_name)].annotation).split(" or ")
        if type_names in (["dict"], ["list"]):  # their own validators parse the text
            return value
        text = value.strip().lower()
        if (
            "null" in type_names
            and text in ("null", "none")
            and (isinstance(value, CommandLineValue) or "str" not in type_names)
        ):
            return None
        if "int" in type_names or "float" in type_names:
            with contextlib.suppress(ValueError):
                return parse_number(text) if isinstance(value, CommandLineValue) or "str" not in type_names else value
        if "str" in type_names:
            return str(value)
        if text in BOOLEANS and ("bool" in type_names or text in ("true", "false")):
            return BOOLEANS[text]
        return match_choice(str(value), type_names)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        return cls.model_construct().model_dump()

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Fill in the defaults, or raise a `UserError` with a line for each bad key."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            raise UserError("\n".join(cls._format_error(details, prefix) for details in error.errors())) from None

    @classmethod
    def iter_keys(cls, prefix: str = "") -> Iterator[KeyInfo]:
        """Yield every key below this section, by its dotted path."""
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseConfig):
                yield from field.annotation.iter_keys(f"{prefix}{name}.")
            elif not field.exclude:
                description = " ".join((field.description or "").split())
                yield KeyInfo(prefix + name, _format_type(field.annotation), description)

    def to_dict(self) -> dict[str, Any]:
        """Return nested dicts, including the keys that `model_dump` excludes because they are only checked."""
        return {name: value.to_dict() if isinstance(value, BaseConfig) else value for name, value in self}

    def format_help(self) -> str:
        """Return a listing of every key with its value, type and description."""
        values, lines = self.model_dump(), ["keys, with their values in this config:"]
        for path, type_name, meaning in self.iter_keys():
            value = functools.reduce(operator.getitem, path.split("."), values)
            lines.append(f"  {path}={json.dumps(value, ensure_ascii=False)}  ({type_name})")
            lines.append(textwrap.indent(textwrap.fill(meaning, 94), " " * 6))
        return "\n".join(lines)

    @classmethod
    def _format_error(cls, details: ErrorDetails, prefix: str) -> str:
        path = prefix + ".".join(map(str, details["loc"]))
        match details["type"]:
            case "extra_forbidden":
                if isinstance(details["input"], Mapping):  # a misspelt section: name a whole key inside it
                    path = next(iter(flatten(details["input"], f"{path}.")), path)
                return f"unknown key {path}; did you mean {cls._find_nearest_key(path, prefix)}?"
            case "value_error":
                return str(details["ctx"]["error"])
            case "missing":
                return f"{path} must be set"
            case "model_type":
                return f"{path} is a group of keys, not a value: got {details['input']!r}"
        # The rest read "Input should be ...", "String should have ..." and so on.
        return f"{path} {details['msg'].partition(' ')[2]}: got {details['input']!r}"

    @classmethod
    def _find_nearest_key(cls, path: str, prefix: str) -> str:
        """Return the key that `path` is an alias of, or is most similar to. The last part weighs most."""

        def get_similarity(key: str) -> float:
            last = difflib.SequenceMatcher(None, path.rpartition(".")[2], key.rpartition(".")[2])
            return 2 * last.ratio() + difflib.SequenceMatcher(None, path, key).ratio()

        keys, name = [key.path for key in cls.iter_keys(prefix)], path.rpartition(".")[2]
        nearest = max(keys, key=get_similarity)
        is_misspelled = difflib.SequenceMatcher(None, path, nearest).ratio() > 0.9 or nearest.endswith(f".{name}")
        return nearest if is_misspelled else find_aliased_key(name, keys) or nearest


def _format_type(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _format_type(arguments[0])
    if origin is Literal:
        return " or ".join(map(str, arguments))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_format_type, arguments))
    return "null" if annotation is types.NoneType else str(annotation.__name__)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of `values` by their dotted paths. A mapping with a key that is not a string is a leaf."""
    flat = {}
    for name, value in values.items():
        is_section = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
        flat.update(flatten(value, f"{prefix}{name}.") if is_section else {f"{prefix}{name}": value})
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `flatten`."""
    layers = []
    for path, value in flat.items():
        for name in reversed(path.split(".")):
            value = {name: value}
        layers.append(value)
    return merge(*layers)


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested mappings recursively into new dicts. Later layers take precedence."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if isinstance(value, Mapping):
                existing = merged.get(name)
                value = merge(existing if isinstance(existing, dict) else {}, value)
            merged[name] = value
    return merged
