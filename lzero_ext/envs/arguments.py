"""The values of `env.kwargs`, `env.eval_kwargs` and `env.wrappers`: plain data, which a run can store."""

import difflib
import inspect
import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Annotated, Any

import gymnasium
import numpy as np
from pydantic import BeforeValidator, ValidationInfo

from lzero_ext.errors import UserError
from lzero_ext.utils.config import CommandLineValue, parse_untyped

# These write files, open windows, keep every frame, take functions or change the array library.
UNSUPPORTED_WRAPPERS = {
    *("RecordVideo", "HumanRendering", "RenderCollection", "TransformAction", "TransformObservation"),
    *("TransformReward", "ArrayConversion", "JaxToNumpy", "JaxToTorch", "NumpyToTorch", "vector"),
}
WRAPPER_NAMES = sorted(set(gymnasium.wrappers.__all__) - UNSUPPORTED_WRAPPERS)
# A vector env has stepped before a sub-environment's wrappers run, so these could not change its actions or steps.
UNBATCHED_WRAPPERS = {
    "AtariPreprocessing",
    "MaxAndSkipObservation",
    *(name for name in WRAPPER_NAMES if name.endswith("Action")),
}
EXTERNAL_NAME = re.compile(r"(path|file|filename|dir|directory|folder|url|uri|host|hostname|address|port)s?$", re.I)
EXTERNAL_VALUE = re.compile(r"[/\\]|^~|^\.+$|\w[.:][A-Za-z]|\w:\d|\d\.\d+\.\d")

type WrapperSpec = str | dict[str, dict[str, Any]]


class UnconfirmedValue(str):
    """The JSON of a stored argument that may be a path or an address. It fails validation unless it is overridden."""


def mark_external_values(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return `kwargs`, from an untrusted file, with an `UnconfirmedValue` for each possible path or address."""
    marked = dict(kwargs)
    for name, value in kwargs.items():
        if isinstance(value, Mapping):
            marked[name] = mark_external_values(value)
        elif _is_external(name, value):
            marked[name] = UnconfirmedValue(json.dumps(value, default=str))
    return marked


def _is_external(name: object, value: object) -> bool:
    if isinstance(value, Mapping):
        return any(_is_external(*item) for item in value.items())
    if isinstance(value, list):
        return any(_is_external(name, item) for item in value)
    if isinstance(value, str):
        return bool(value and (EXTERNAL_NAME.search(str(name)) or EXTERNAL_VALUE.search(value)))
    return type(value) is int and str(name).lower().rpartition("_")[2] == "port"


def _convert_to_plain_data(value: Any, key: str) -> Any:
    """Return `value` as it reads back from YAML, so that a resumed run passes the same arguments as a new one."""
    if isinstance(value, UnconfirmedValue):
        raise ValueError(
            f"the run's {key} may be a path or an address, which is used only if the command repeats it: "
            f"add {shlex.quote(f'{key}={value}')}"
        )
    if isinstance(value, CommandLineValue):
        value = parse_untyped(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _convert_to_plain_data(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_plain_data(item, key) for item in value]
    if type(value) in (type(None), bool, int, float, str) or isinstance(value, PurePath):
        return str(value) if isinstance(value, PurePath) else value
    raise ValueError(
        f"{key} should be a number, a string, a boolean, null, or a list or a string-keyed dict of those: "
        f"got {value!r}. Pass other values in a function make_env"
    )


def _parse_kwargs(value: Any, info: ValidationInfo) -> dict[str, Any]:
    key = f"env.{info.field_name}"
    kwargs = _convert_to_plain_data({} if value is None else value, key)
    if not isinstance(kwargs, dict):
        raise ValueError(f"{key} is a group of keys, as in {key}.NAME=VALUE: got {value!r}")
    if "render_mode" in kwargs:
        raise ValueError(f"{key}.render_mode cannot be set: it is rgb_array whenever a video is recorded")
    return kwargs


def _parse_wrappers(value: Any) -> list[WrapperSpec]:
    if isinstance(value, CommandLineValue) and not value.lstrip().startswith("["):
        value = CommandLineValue(f"[{value}]")
    specs = _convert_to_plain_data(value, "env.wrappers")
    specs = [spec for spec in (specs if isinstance(specs, list) else [specs]) if spec is not None]
    for spec in specs:
        name, arguments = _split_wrapper_spec(spec)
        if not (isinstance(name, str) and isinstance(arguments, dict)):
            example = "[ClipAction, {FrameStackObservation: {stack_size: 4}}]"
            raise ValueError(f"env.wrappers should be a list such as {example}: it holds {spec!r}")
        if name in UNSUPPORTED_WRAPPERS:
            raise ValueError(f"env.wrappers does not support {name}: apply it in a function make_env")
        if name not in WRAPPER_NAMES:
            nearest = difflib.get_close_matches(name, WRAPPER_NAMES, n=1, cutoff=0)[0]
            raise ValueError(f"env.wrappers: gymnasium.wrappers has no {name!r}; did you mean {nearest!r}?")
    return specs


def _split_wrapper_spec(spec: Any) -> tuple[Any, Any]:
    name, arguments = next(iter(spec.items())) if isinstance(spec, dict) and len(spec) == 1 else (spec, None)
    return name, {} if arguments is None else arguments


def get_wrapper_names(specs: Sequence[WrapperSpec]) -> list[str]:
    return [_split_wrapper_spec(spec)[0] for spec in specs]


Kwargs = Annotated[dict[str, Any], BeforeValidator(_parse_kwargs)]
WrapperSpecs = Annotated[list[Any], BeforeValidator(_parse_wrappers)]


def apply_wrappers(env: gymnasium.Env, specs: Sequence[WrapperSpec]) -> gymnasium.Env:
    """Wrap `env` in the validated `specs`, the first innermost."""
    for name, arguments in map(_split_wrapper_spec, specs):
        wrapper = getattr(gymnasium.wrappers, name)
        try:
            env = wrapper(env, **{key: _convert_argument(wrapper, key, value) for key, value in arguments.items()})
        except (TypeError, ValueError, AssertionError, gymnasium.error.Error) as error:
            raise UserError(f"env.wrappers: cannot apply {name} with {arguments} to {env}: {error!r}") from None
    return env


def _convert_argument(wrapper: Callable[..., Any], name: str, value: Any) -> Any:
    """Gymnasium's wrappers take shapes as tuples, bounds as arrays and dtypes as types, none of which YAML has."""
    if name == "dtype":
        return np.dtype(value).type
    if not isinstance(value, list):
        return value
    takes_array = "ndarray" in str(inspect.signature(wrapper).parameters.get(name))
    return np.array(value, np.float32) if takes_array else tuple(value)
