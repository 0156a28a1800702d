"""Finding the failures that a policy could have avoided (Eniser et al., ISSTA 2022)."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo.policy_testing.api import fuzz
    from zoo.policy_testing.replaying import replay
    from zoo.policy_testing.wrapper import Wrapper

__all__ = ["Wrapper", "fuzz", "replay"]
_MODULES = {"Wrapper": "wrapper", "fuzz": "api", "replay": "replaying"}


def __getattr__(name: str) -> Any:
    """Import torch only for those who use it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
