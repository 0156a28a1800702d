"""Connecting to Ray, with its telemetry and external lookups disabled. This package starts Ray only from here."""

import contextlib
import logging
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import psutil

from lzero_ext.errors import UserError
from lzero_ext.utils.requirements import create_missing_extra_error

CONNECT_TIMEOUT_SECONDS = 10
# Ray reads this when it is imported. Otherwise it finds its own address by a route to 8.8.8.8, and listens there.
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
QUIET["RAY_worker_niceness"] = "0"  # or a collector would get a thirtieth of any core that it shares


@contextlib.contextmanager
def connect_to_ray(address: str | None, cpu_count: int) -> Iterator[None]:
    """Join the cluster at `address`, or run a local Ray with `cpu_count` CPUs for the duration of the block.

    An existing connection is reused and left open.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, QUIET))
        try:
            import ray
            from ray._private import node, ray_constants
        except ModuleNotFoundError:
            raise create_missing_extra_error("running on Ray", "ray") from None
        stack.callback(ray.shutdown)
        if address is None or address.startswith(("127.", "localhost:")):
            stack.enter_context(mock.patch.dict(os.environ, LOOPBACK))
            stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        log_options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address is None:
            # With no dashboard and no reporting, that server still queries three clouds' metadata addresses.
            stack.enter_context(mock.patch.object(node.Node, "start_api_server"))
            existing_children = set(psutil.Process().children())
            ray.init("local", num_cpus=max(cpu_count, 1), resources={"TPU": 0}, include_dashboard=False, **log_options)
            process_ids = [str(child.pid) for child in set(psutil.Process().children()) - existing_children]
            command = [sys.executable, "-m", "lzero_ext.distributed.process_reaper", *process_ids]
            stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True))
            stack.callback(ray.shutdown)  # an orderly shutdown, before the reaper kills what remains
        else:
            _require_listener(address)
            try:
                ray.init(address, **log_options)
            except ray.exceptions.AuthenticationError:
                remedy = "copy what `ray get-auth-token` prints on its head into ~/.ray/auth_token"
                raise UserError(f"the cluster at {address} requires its token: {remedy}") from None
        yield


def _require_listener(address: str) -> None:
    """Fail quickly if nothing listens at `address`: Ray retries for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if address != "auto":
        try:
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
        except (OSError, ValueError, OverflowError) as error:
            raise UserError(f"ray.address should be auto, or a cluster's HOST:PORT: {address} gave {error}") from None
