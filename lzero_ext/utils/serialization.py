"""Atomic writes, unique output names, trees of arrays in safetensors files, and YAML."""

import contextlib
import io
import itertools
import json
import os
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors
import safetensors.numpy
from ruamel.yaml import YAML, YAMLError

from lzero_ext.errors import InUseError, RunError, UserError

FORMAT_VERSION = 4
HEADER_KEY = "lzero_ext"
LOCK_FILE = ".lock"

State = dict[str, Any]  # a tree: its leaves are arrays, or values that JSON can hold
MAX_YAML_BYTES = 200_000
MAX_YAML_VALUES = 10_000  # a few lines of aliases can stand for billions


@contextlib.contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from None


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` atomically on success. A link at either name is not followed."""
    partial = get_partial_path(path)
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        partial.touch(exist_ok=False)
    try:
        yield partial
        with wrap_write_errors(path):
            with partial.open("rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def lock_directory(directory: Path, option: str) -> Iterator[None]:
    """Create and lock `directory`, which the key `option` names. The lock is released if the process dies."""
    with contextlib.ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            require_no_link(directory / LOCK_FILE)
            stack.enter_context(filelock.FileLock(directory / LOCK_FILE, timeout=0))
        except filelock.Timeout:
            raise InUseError(f"another process is using {directory}: stop it, or set another {option}") from None
        except OSError as error:
            raise UserError(f"{option}: cannot write to {directory}: {error.strerror}") from None
        yield


def require_no_link(*paths: Path) -> None:
    """For the files that are written in place, and the subdirectories, of a directory that is untrusted."""
    for path in paths:
        if path.is_symlink() or path.is_junction():
            raise UserError(
                f"{path} is a link, and nothing is written through one: remove it, or replace it with a copy"
            )


def get_partial_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def write_atomic(path: Path, content: bytes) -> None:
    with open_atomic(path) as partial, wrap_write_errors(path):
        partial.write_bytes(content)


def save_tree(path: Path, tree: Mapping[str, Any]) -> None:
    """Write one safetensors file. An array is named by its path in `tree`; other values are JSON in the header."""
    arrays: dict[str, np.ndarray] = {}
    header = {"format_version": FORMAT_VERSION, **_extract_arrays(tree, "", arrays)}
    header["crc32"] = _compute_checksum(header, arrays)
    write_atomic(path, safetensors.numpy.save(arrays, {HEADER_KEY: json.dumps(header)}))


def load_tree(path: Path) -> State:
    with wrap_load_errors(path):
        with safetensors.safe_open(path, "np") as file:
            tree = json.loads((file.metadata() or {})[HEADER_KEY])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if (version := tree["format_version"]) not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"it has format {version}, and this release reads up to {FORMAT_VERSION}")
        if version > 1 and tree.pop("crc32", None) != _compute_checksum(tree, arrays):
            raise ValueError("it is damaged: its checksum does not match its content")
        for name, array in arrays.items():
            *branches, leaf = name.split("/")
            node = tree
            for branch in branches:
                node = node[branch]
            node[leaf] = array
    return tree


@contextlib.contextmanager
def wrap_load_errors(path: Path) -> Iterator[None]:
    """Convert errors from parsing the file at `path` to a `UserError` that names it."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error) if str(path) in str(error) else f"cannot load {path}: {error}") from None
    except (LookupError, TypeError, AttributeError):
        raise UserError(f"cannot load {path}: it is not a checkpoint of lzero_ext") from None
    except (safetensors.SafetensorError, OSError, ValueError, RuntimeError, OverflowError, MemoryError) as error:
        raise UserError(f"cannot load {path}: {error}") from None


def _extract_arrays(tree: Mapping[str, Any], prefix: str, arrays: dict[str, np.ndarray]) -> State:
    header = {}
    for name, value in tree.items():
        if isinstance(value, np.ndarray):
            arrays[prefix + name] = np.asarray(value, order="C")
        else:
            header[name] = _extract_arrays(value, f"{prefix}{name}/", arrays) if isinstance(value, Mapping) else value
    return header


def _compute_checksum(header: State, arrays: Mapping[str, np.ndarray]) -> int:
    crc = zlib.crc32(json.dumps(header).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].ravel().view(np.uint8).data, crc)
    return crc


def generate_numbered_names(name: str) -> Iterator[str]:
    """Yield name, name-2, name-3, and so on."""
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


def find_unused_path(path: Path) -> Path:
    """Return the first of name.ext, name-2.ext and so on that does not exist."""
    return next(name for name in map(path.with_stem, generate_numbered_names(path.stem)) if not os.path.lexists(name))


def read_yaml(path: Path) -> Mapping[str, Any]:
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise UserError(f"{path} is too large for a config: the limit is {MAX_YAML_BYTES:,} bytes")
        values = YAML(typ="safe", pure=True).load(path)
    except (YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if not isinstance(values, Mapping):
        raise UserError(f"{path} must hold keys and values, as --print-config shows them")
    nodes: list[Any] = [values]
    for value in nodes:
        nodes += value.values() if isinstance(value, Mapping) else value if isinstance(value, list) else ()
        if len(nodes) > MAX_YAML_VALUES:
            raise UserError(f"{path} is too large for a config: the limit is {MAX_YAML_VALUES:,} values")
    return values


def format_yaml(values: Mapping[str, Any]) -> str:
    text = io.StringIO()
    YAML().dump(values, text)
    return text.getvalue()
