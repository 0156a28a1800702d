"""A MuZero-family trainer on DI-engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lzero_ext.algorithms.loading import load
    from lzero_ext.api import compare, evaluate, train
    from lzero_ext.envs.game import Game
    from lzero_ext.tools.collect import collect
    from lzero_ext.training.callbacks import Callback

__all__ = ["Callback", "Game", "collect", "compare", "evaluate", "load", "train"]
_LAZY_IMPORTS = {
    "Callback": "lzero_ext.training.callbacks",
    "Game": "lzero_ext.envs.game",
    "collect": "lzero_ext.tools.collect",
    "load": "lzero_ext.algorithms.loading",
    **dict.fromkeys(("compare", "evaluate", "train"), "lzero_ext.api"),
}


def __getattr__(name: str) -> Any:
    """Import torch only for those who use it."""
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_IMPORTS[name]), name)
