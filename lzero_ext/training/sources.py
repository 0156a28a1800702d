"""Where config values come from: files, run directories, gymnasium ids, --env, and KEY=VALUE arguments."""

import contextlib
import importlib
import sys
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from lzero_ext.algorithms.base import get_algorithm_names
from lzero_ext.engine import ENV_REGISTRY
from lzero_ext.envs.config import RETIRED_IDS, EnvConfig, normalize_env_id
from lzero_ext.envs.factory import USER_NAMESPACE, get_gym_spec
from lzero_ext.envs.openspiel import OPENSPIEL_PREFIX
from lzero_ext.errors import UserError
from lzero_ext.training.fingerprint import get_factory_name
from lzero_ext.training.scripts import Script, import_env_module, register_alias, register_factory, run_script
from lzero_ext.training.stored_config import find_run_config, read_run_config
from lzero_ext.utils.config import CommandLineValue, flatten, match_choice, merge, nest, parse_untyped
from lzero_ext.utils.serialization import read_yaml

SUFFIXES = (".py", ".yaml", ".yml")
EXTRA_MODULES = ("minigrid", "ale_py")  # this package's optional dependencies that register ids
Values = Mapping[str, Any]


def read_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """Return `a.b=1` arguments as nested values."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        path, equals, text = argument.partition("=")
        if not equals:
            raise UserError(f"expected KEY=VALUE, such as seed=1: got {argument!r}")
        is_dict = path.strip() in ("env.kwargs", "env.eval_kwargs")  # it is merged with those of other layers
        overrides = merge(overrides, nest({path.strip(): parse_untyped(text) if is_dict else CommandLineValue(text)}))
    return overrides


def read_layers(
    source: str | Values, overrides: Values, env_source: Path | None = None, resume: bool = False
) -> tuple[Values, Values]:
    """Return the values of `source` and the `overrides`, both for the environment that the command names.

    `source` is what `read_source` takes, or a config. `env_source` is the value of --env: a file or a module.
    """
    script, typed_id = load_env_source(env_source), _get_env_id(overrides)
    path = _find_file(source) if isinstance(source, str) else None
    values: Values | None = None  # stays None if `source` only names an environment
    scripts = [script] if script else []
    if not isinstance(source, str):
        values = source
    elif path is None:
        typed_id = typed_id or source
    elif path.suffix.lower() != ".py" or not path.is_file():
        values = read_source(source)
    else:
        scripts.insert(0, source_script := run_script(path))
        if source_script.is_config:
            values = _read_script(source_script)
        elif not (typed_id or (script and script.defines_env)):
            script, typed_id = None, source_script.register_env()

    source_id = _get_env_id(values or {})
    env_id = named_id = typed_id or source_id or ""
    if flatten(merge(values or {}, overrides)).get("env.type", "gymnasium") == "gymnasium" or ":" in env_id:
        env_id = named_id = resolve_env_id(env_id, may_import=bool(typed_id))
    if script:
        if typed_id and not env_id.startswith(USER_NAMESPACE):
            read_id(env_id)  # a mistyped id is an error, and is not replaced by the file's environment
        env_id = _select_env(script, env_id, merge(values or {}, overrides), resume)
    if values is None:
        values = read_id(env_id)
    elif env_id != (source_id or ""):
        is_resumed_run = resume and _get_run_config(values).is_file()
        run_name = {"exp_name": values["exp_name"]} if is_resumed_run else {}
        is_user_defined = env_id != named_id or env_id.startswith(USER_NAMESPACE)
        values = {**_replace_env(values, env_id, is_user_defined), **run_name}
    if resume:
        env_id = migrate_user_env_id(env_id, merge(values, overrides))
    if env_id and (_get_env_id(overrides) or env_id != _get_env_id(values)):
        overrides = _set_env_id(overrides, env_id)
    for source_script in scripts:  # those of --env replace those of `source`
        values = {**values, **source_script.callbacks}
    return _normalize_types(values), _normalize_types(overrides)


def read_source(source: str) -> Values:
    """Return the values of a file, a run directory or a gymnasium id."""
    if (path := _find_file(source)) is None:
        return read_id(resolve_env_id(source, may_import=True))
    return read_run_config(path) if find_run_config(str(path)) else read_file(path)


def read_file(path: Path) -> Values:
    """Return the values in a Python file, which is run, or in a YAML file, which is only parsed."""
    if not path.is_file() or path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} is not a config: expected an existing .py or .yaml file")
    return _read_script(run_script(path)) if path.suffix.lower() == ".py" else _read_dotted_yaml(path)


def _read_dotted_yaml(path: Path) -> Values:
    """Return the values in a YAML file, whose top-level keys may be dotted paths, as on the command line."""
    empty_sections = [(name, None) for name in ("env", "policy", "log", "ray")]  # all their keys may be commented out
    return nest({str(key): value for key, value in read_yaml(path).items() if (key, value) not in empty_sections})


def read_id(env_id: str) -> Values:
    """Return the values that a gymnasium id stands for. `env.stop_value` is its registered reward threshold."""
    for point in entry_points(group="lzero_ext.presets"):  # functions from an id to its config, or to None
        if preset := point.load()(env_id):
            return preset
    spec = get_gym_spec(RETIRED_IDS.get(env_id, env_id))
    env = {"env_id": env_id, "stop_value": spec.reward_threshold}
    if str(spec.entry_point).startswith("minigrid."):  # this env type encodes the mission text of the observation
        with gymnasium.make(spec) as simulator:
            env |= {"type": "minigrid_lightzero", "max_step": simulator.get_wrapper_attr("max_steps") or 300}
    values: dict[str, Any] = {
        "exp_name": f"runs/{env_id.rpartition('/')[2].removeprefix(OPENSPIEL_PREFIX)}",
        "env": env,
    }
    if str(spec.entry_point).startswith("ale_py."):  # an id with no preset gives raw frames, of 100 kB each
        values["policy"] = {"replay_buffer_size": 20_000}
    return values


def resolve_env_id(name: str, may_import: bool) -> str:
    """Return the registered id that `gymnasium.make(name)` uses, or `name` if there is none.

    The module of MODULE:ID is imported only with `may_import`, which must be false for a name from a data file.
    """
    if name.startswith(OPENSPIEL_PREFIX):
        return name
    module, separator, env_id = name.rpartition(":")
    if separator and may_import:
        import_env_module(module)
    elif separator and module not in sys.modules:
        return name
    return _find_registered_id(env_id) or env_id


def migrate_user_env_id(env_id: str, values: Values) -> str:
    """Return the id under which to resume `exp_name`: up to format 3, an id had only the name of the callable."""
    spec, path = gymnasium.registry.get(env_id), _get_run_config(values)
    if env_id.startswith(USER_NAMESPACE) and spec and callable(spec.entry_point) and path.is_file():
        legacy_id = USER_NAMESPACE + get_factory_name(spec.entry_point)
        if _get_env_id(read_yaml(path)) == legacy_id:
            register_alias(legacy_id, env_id)
            return legacy_id
    return env_id


def _find_file(source: str) -> Path | None:
    """Return the config or script that `source` names, or None if it is an id."""
    path = Path(source).expanduser()
    if source in gymnasium.registry:
        return None
    if (path / "config.yaml").is_file():
        return path / "config.yaml"
    if path.is_dir() and not _find_registered_id(source):
        raise UserError(f"{source} is not a run directory: it has no config.yaml")
    return path if path.is_file() or path.suffix.lower() in SUFFIXES else None


def _find_registered_id(name: str) -> str | None:
    if not name or name.startswith(USER_NAMESPACE) or name in RETIRED_IDS:
        return None
    for module in ("gymnasium", *EXTRA_MODULES):
        with contextlib.suppress(ImportError, gymnasium.error.Error):
            importlib.import_module(module)
            namespace, base_name, version = parse_env_id(name)
            version = find_highest_version(namespace, base_name) if version is None else version
            if (env_id := get_env_id(namespace, base_name, version)) in gymnasium.registry:
                return env_id
    return None


def _read_script(script: Script) -> Values:
    if not script.is_config:
        return read_id(script.register_env())
    values = script.get_config()
    env_id = _get_env_id(values)
    return _set_env_id(values, resolve_env_id(env_id, may_import=True)) if env_id and ":" in env_id else values


def load_env_source(env_source: Path | None) -> Script | None:
    if env_source is None:
        return None
    if (path := env_source.expanduser()).is_file() or path.suffix.lower() == ".py":
        return run_script(path)
    import_env_module(str(env_source).partition(":")[0])
    return None


def _select_env(script: Script, env_id: str, values: Values, resume: bool) -> str:
    """Return the id to run when a config names `env_id` and --env names `script`."""
    if env_id in script.registered_names and (resume or len(script.own_env_ids) > 1):
        return env_id
    if env_id.startswith(USER_NAMESPACE) and env_id not in script.own_env_ids:
        if factory := script.find_factory(env_id):
            register_factory(env_id, factory, script.path)
            return env_id
        script_id = script.register_env()
        if not resume:
            return script_id
        register_alias(env_id, script_id)
        return env_id
    types = {flatten(values).get(key) for key in ("env.type", "policy.type")}
    if script.is_config:
        script.get_config()  # imports its `import_names`
    if script.is_config or not script.defines_env or (env_id and types & script.registered_names):
        return env_id
    return env_id if env_id in script.registered_names and not script.get_factory("make_env") else script.register_env()


def _replace_env(values: Values, env_id: str, is_user_defined: bool) -> Values:
    """Return `values` for `env_id`. The values that were defaults of the previous id become those of the new one."""
    previous_id, flat_values = _get_env_id(values), flatten(values)
    with contextlib.suppress(UserError):  # an id may be unregistered, or specific to `env.type`
        defaults = flatten(read_id(env_id))
        previous_defaults = flatten(read_id(previous_id)) if previous_id else {}
        for key in ("exp_name", "env.stop_value"):
            if key in defaults and key in flat_values and flat_values[key] == previous_defaults.get(key):
                values = merge(values, nest({key: defaults[key]}))
    values = _set_env_id(values, env_id)
    if is_user_defined and values["env"].get("type", "gymnasium") != "gymnasium":
        common_keys = {key: value for key, value in values["env"].items() if key in EnvConfig.model_fields}
        values["env"] = {**common_keys, "type": "gymnasium"}
    return values


def _normalize_types(values: Values) -> Values:
    """Return `values` with `policy.type` and `env.type` spelled as they are registered."""
    env_types = [*ENV_REGISTRY, *entry_points(group="lzero_ext.envs").names]
    for section, choices in (("policy", get_algorithm_names()), ("env", env_types)):
        if isinstance(keys := values.get(section), Mapping) and isinstance(keys.get("type"), str):
            values = {**values, section: {**keys, "type": match_choice(keys["type"], choices)}}
    return values


def _get_run_config(values: Values) -> Path:
    return Path(str(values.get("exp_name", "/"))).expanduser() / "config.yaml"


def _get_env_id(values: Values) -> str | None:
    env_id = normalize_env_id(env).get("env_id") if isinstance(env := values.get("env"), Mapping) else None
    return str(env_id) if isinstance(env_id, str) else None


def _set_env_id(values: Values, env_id: str) -> dict[str, Any]:
    env = normalize_env_id(env) if isinstance(env := values.get("env"), Mapping) else {}
    return {**values, "env": {**env, "env_id": env_id}}
