"""The failure predicate of a campaign on a gymnasium environment: a function, a file that defines one, or a keyword."""

import hashlib
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lzero_ext.errors import UserError
from lzero_ext.training.fingerprint import compute_file_fingerprint, format_callable_name
from lzero_ext.training.scripts import LOADED_SCRIPTS, run_script
from zoo.policy_testing.gymnasium_domain import FailurePredicate

FUNCTION_NAME, TERMINATED = "is_failure", "terminated"
SIGNATURE = f"{FUNCTION_NAME}(observation, reward, terminated, truncated, info)"


def is_terminated(observation: Any, reward: Any, terminated: bool, truncated: bool, info: dict[str, Any]) -> bool:
    return terminated


def load_predicate(failure: FailurePredicate | str | None, env_files: Sequence[Path]) -> tuple[FailurePredicate, str]:
    """Return the predicate, and a name that changes with its source. The default is that of one of `env_files`."""
    loaded = {file.resolve(): LOADED_SCRIPTS[file.resolve()] for file in env_files if file.resolve() in LOADED_SCRIPTS}
    failure = failure or next((str(file) for file in loaded if FUNCTION_NAME in loaded[file].namespace), None)
    if failure is None:
        raise UserError(
            f"name a failure predicate: --failure {TERMINATED}, or --failure FILE, which defines {SIGNATURE}"
        )
    if failure == TERMINATED:
        return is_terminated, TERMINATED
    if callable(failure):
        predicate, name = failure, f"{format_callable_name(failure)} {_compute_code_digest(failure)}"
    else:
        path = Path(failure).expanduser()
        script = loaded.get(path.resolve()) or run_script(path)  # a second run would define other classes
        if (function := script.get_factory(FUNCTION_NAME)) is None:
            raise UserError(f"{path} must define {SIGNATURE}")
        predicate, name = function, f"{path.name} {compute_file_fingerprint(path)}"
    try:
        inspect.signature(predicate).bind(*range(5))
    except TypeError:
        raise UserError(f"a failure predicate is called as {SIGNATURE}: got {inspect.signature(predicate)}") from None
    return predicate, name


def _compute_code_digest(function: FailurePredicate) -> str:
    """Digest the function alone: its file may be the calling script, in which a budget may change before a resume."""
    code = getattr(function, "__code__", None)
    constants = code and [item for item in code.co_consts if isinstance(item, str | int | float | tuple)]
    return hashlib.sha256(repr(code and (code.co_code, code.co_names, constants)).encode()).hexdigest()[:16]
