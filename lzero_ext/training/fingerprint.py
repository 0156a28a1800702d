"""The name and the source digest that identify a user's environment. Neither contains a path or code."""

import ast
import contextlib
import dis
import functools
import hashlib
import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Factory = Callable[..., Any]
INSTALLATION_DIRECTORIES = {"site-packages", "dist-packages"}


def get_source_file(factory: Factory) -> Path | None:
    """Return the user's file that defines `factory`, or None if it is installed or was defined interactively."""
    factory = inspect.unwrap(factory.func if isinstance(factory, functools.partial) else factory)
    members = vars(factory).values() if inspect.isclass(factory) else [factory]
    file_names = [member.__code__.co_filename for member in members if hasattr(member, "__code__")]
    with contextlib.suppress(TypeError, OSError):
        file_names.insert(0, inspect.getfile(factory))
    paths = (Path(name) for name in file_names if name.endswith(".py"))
    return next((path for path in paths if path.is_file() and not INSTALLATION_DIRECTORIES & set(path.parts)), None)


def get_factory_name(factory: Factory) -> str:
    function = factory.func if isinstance(factory, functools.partial) else factory
    return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))


def format_file_name(path: Path, factory: Factory) -> str:
    """Return the stem of `path`, spelled as the name of `factory` if the two differ only in case and underscores."""
    stem, name = re.sub(r"\W", "_", path.stem), get_factory_name(factory)
    return name if name.replace("_", "").lower() == stem.replace("_", "").lower() else stem


def format_callable_name(factory: Factory) -> str:
    """Return FILE.NAME. A digest distinguishes lambdas, and one function with different bound arguments."""
    name, path = get_factory_name(factory), get_source_file(factory)
    if path and (file_name := format_file_name(path, factory)) != name:
        name = file_name if name == "make_env" else f"{file_name}.{name}"
    bound_values = _get_bound_values(factory)
    return f"{name}_{_compute_digest(bound_values)[:6]}" if bound_values else name


def compute_file_fingerprint(path: Path) -> str:
    """Digest `path` and the modules beside it that it imports. Comments and formatting have no effect."""
    root = path.absolute().parent
    paths, sources = [path.absolute()], []
    for source_path in paths:
        with contextlib.suppress(SyntaxError):  # in a module that is imported conditionally
            tree = ast.parse(source_path.read_bytes())
            sources.append(ast.unparse(tree))
            paths += [file for file in dict.fromkeys(_find_imports(tree, source_path, root)) if file not in paths]
    return _compute_digest(sources)


def compute_factory_fingerprint(factory: Factory) -> str | None:
    if path := get_source_file(factory):
        return compute_file_fingerprint(path)
    with contextlib.suppress(TypeError, OSError):
        if getattr(factory, "__module__", None) == "__main__":  # a notebook cell
            return _compute_digest([inspect.getsource(factory)])
    return None


def _find_imports(tree: ast.AST, path: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level = getattr(node, "level", 0)
            base = path.parents[min(level, len(path.parents)) - 1] if level else root
            package = base.joinpath(*(getattr(node, "module", None) or "").split("."))
            for module in (package, *(package.joinpath(*alias.name.split(".")) for alias in node.names)):
                if module != root:
                    yield from filter(Path.is_file, (Path(f"{module}.py"), module / "__init__.py"))


def _get_bound_values(factory: Factory) -> list[Any]:
    """Return the literal values that `factory` carries, and for a lambda also the names and constants in its body."""
    values: list[Any] = []
    if isinstance(factory, functools.partial):
        values = [*factory.args, *sorted(factory.keywords.items()), *_get_bound_values(factory.func)]
    elif inspect.isfunction(factory):
        variables = inspect.getclosurevars(factory)
        values = sorted(variables.nonlocals.items())
        if factory.__name__ == "<lambda>":
            operands = [
                instruction.argval
                for instruction in dis.get_instructions(factory)
                if instruction.opname.startswith("LOAD_")
            ]
            values += [*operands, factory.__defaults__, *sorted(variables.globals.items())]
    return [value for value in values if _is_literal(value)]


def _is_literal(value: object) -> bool:
    """Return whether the repr of `value` is the same in every process. Lists are excluded, since they may mutate."""
    if isinstance(value, dict):
        return all(map(_is_literal, value.items()))
    return all(map(_is_literal, value)) if isinstance(value, tuple) else isinstance(value, str | int | float | None)


def _compute_digest(values: list[Any]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
