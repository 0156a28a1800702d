"""Errors for missing packages, each with a command that installs them."""

import re
import shlex
import sys
from importlib import metadata

from lzero_ext.errors import UserError


def format_install_command(*pip_arguments: str) -> str:
    """Return a shell command that runs `pip install` in this environment, from any directory."""
    return shlex.join([sys.executable, "-m", "pip", "install", *pip_arguments])


def get_extra_requirements(extra: str) -> list[str]:
    """Return the requirements of one extra of this package, as setup.py declares them."""
    matches = (re.fullmatch(rf"(.*); extra == .{extra}.", line) for line in metadata.requires("lzero-ext") or ())
    return [match[1] for match in matches if match]


def create_missing_extra_error(feature: str, extra: str) -> UserError:
    """The command names the extra's requirements, because pip cannot resolve this package's pin on DI-engine."""
    command = format_install_command(*get_extra_requirements(extra))
    return UserError(f"{feature} needs the extra [{extra}]: run `{command}`")
