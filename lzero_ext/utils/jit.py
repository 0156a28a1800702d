"""numba's compiler, with its disk cache wherever that can be written."""

from collections.abc import Callable
from typing import Any

import numba


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` in nopython mode on its first call."""
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # neither the installation nor the user's cache directory is writable
        return numba.njit(function, **options)


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile `function` into each compiled function that calls it."""
    return jit(function, inline="always")
