"""Whether a replay, a network or a batch will fit in memory."""

import sys
from pathlib import Path

import psutil

from lzero_ext.errors import UserError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def get_free_memory() -> int:
    limit = CONTAINER_LIMIT.read_text().strip() if CONTAINER_LIMIT.exists() else "max"
    return min(psutil.virtual_memory().available, int(limit) if limit.isdecimal() else sys.maxsize)


def require_memory(byte_count: int, subject: str, keys: str) -> None:
    if byte_count > (free := get_free_memory()):
        raise UserError(
            f"{subject} needs about {byte_count / 1e9:,.1f} GB, and this machine has {free / 1e9:,.1f} GB of memory "
            f"free: lower {keys}"
        )


def check_replay_memory(size: int, decisions: int, row_bytes: int) -> None:
    """What the budget's `decisions` fill must be free. The rest is only reserved, up to the machine's whole memory."""
    memory, free = psutil.virtual_memory(), get_free_memory()
    if min(size, decisions) * row_bytes > free or size * row_bytes > memory.total:
        raise UserError(
            f"policy.replay_buffer_size={size} needs {size * row_bytes / 1e9:,.1f} GB, and this machine has "
            f"{free / 1e9:,.1f} GB of memory free: try {int(float(f'{free / 2 / row_bytes:.1g}'))}"
        )
