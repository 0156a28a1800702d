"""The import rules of docs/architecture.md, checked on the source without importing it."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def read_imports(root, package):
    """Return the dotted names that each module of `package` imports, also inside functions."""
    imports = {}
    for path in (root / package).rglob("*.py"):
        parts = path.relative_to(root).with_suffix("").parts
        names = imports[".".join(parts)] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = ".".join(filter(None, (*parts[: -node.level], node.module)))
                names.update({module, *(f"{module}.{alias.name}" for alias in node.names)})
    return imports


def read_layers():
    """Return the layer of each package and top-level module, from the manual's table."""
    rows = re.findall(r"^\| (\d+) \| (.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    layers = {name: int(layer) for layer, cell in rows for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)}
    return {**layers, "__init__": max(layers.values())}


def get_subpackage(name):
    """Return the component of `name` below `lzero_ext`, or None."""
    package, subpackage, *_ = [*name.split("."), None]
    return subpackage if package == "lzero_ext" else None


def find_layer_violations(imports, layers):
    """The modules of the lowest or the highest layer may import each other. The packages of one layer may not."""
    violations, outer_layers = [], (min(layers.values()), max(layers.values()))
    for module, names in imports.items():
        source = get_subpackage(module)
        for target in set(map(get_subpackage, names)) - {None, source}:
            layer = layers.get(target, layers["__init__"])  # any other name is an attribute of `lzero_ext`
            if layer > layers[source] or (layer == layers[source] and layer not in outer_layers):
                violations.append(f"{module} imports {target}")
    return sorted(violations)


def find_cycle(imports, get_node=lambda name: name):
    """Return the nodes of one import cycle, or an empty set. `get_node` maps a module to its node."""
    sorter = graphlib.TopologicalSorter()
    for module, names in imports.items():
        sorter.add(get_node(module), *set(map(get_node, names)) - {get_node(module)})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return set(error.args[1])
    return set()


def find_importers(imports, pattern):
    return sorted(module for module, names in imports.items() if any(re.match(pattern, name) for name in names))


@pytest.fixture(scope="module")
def imports():
    return read_imports(ROOT, "lzero_ext")


def test_every_package_has_a_layer_and_imports_only_from_lower_ones(imports):
    layers = read_layers()
    assert set(map(get_subpackage, imports)) == set(layers)
    assert find_layer_violations(imports, layers) == []


def test_there_is_no_import_cycle_among_modules_or_packages(imports):
    assert find_cycle(imports) == set()
    assert find_cycle(imports, get_subpackage) == set()


@pytest.mark.parametrize(
    "statement", ["import lzero_ext.training.b", "from lzero_ext.training import b", "from ..training.b import x"]
)
def test_a_package_cycle_through_an_import_inside_a_function_is_found(statement, tmp_path):
    sources = {"data/a": f"def f():\n    {statement}", "data/c": "", "training/b": "from lzero_ext.data.c import y"}
    for name, source in sources.items():
        (path := tmp_path / f"lzero_ext/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    imports = read_imports(tmp_path, "lzero_ext")
    assert find_cycle(imports) == set()
    assert find_cycle(imports, get_subpackage) == {"data", "training"}
    assert find_layer_violations(imports, read_layers()) == ["lzero_ext.data.a imports training"]


def test_only_engine_imports_di_engine(imports):
    assert find_importers(imports, r"ding\b") == ["lzero_ext.engine"]


def test_the_search_imports_no_config_and_no_model(imports):
    search_imports = {module: names for module, names in imports.items() if get_subpackage(module) == "search"}
    assert find_importers(search_imports, r"numpy\b")
    assert find_importers(search_imports, r"torch\b|pydantic\b|lzero_ext\.(models\b|.*\bconfig\b)") == []


def test_lzero_ext_does_not_import_the_zoo(imports):
    assert find_importers(imports, r"zoo\b") == []


def test_the_zoo_defines_no_algorithm():
    """A subclass would have to import a class that derives from `Algorithm`."""
    bases = {
        node.name: {ast.unparse(base).rpartition(".")[2] for base in node.bases}
        for path in (ROOT / "lzero_ext/algorithms").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    }
    algorithms = {"Algorithm"}
    while subclasses := {name for name in bases.keys() - algorithms if bases[name] & algorithms}:
        algorithms |= subclasses
    assert "GumbelAlphaZero" in algorithms
    pattern = rf"lzero_ext\..*\.({'|'.join([*algorithms, 'register_algorithm'])})$"
    assert find_importers(read_imports(ROOT, "zoo"), pattern) == []
