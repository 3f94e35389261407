"""Imports follow the layers in docs/architecture.md, and form no cycle."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import leakguard

ROOT_DIRECTORY = Path(leakguard.__file__).parents[1]

# A package imports only from earlier rows, so the packages of one row do not import each other.
LAYERS = [
    ["version", "model"],
    ["catalog"],
    ["documents"],
    ["parsing"],
    ["project"],
    ["analysis.domain"],
    ["analysis.state"],
    ["analysis.transfer"],
    ["analysis.library"],
    ["analysis.interpreter"],
    ["analysis.checks"],
    ["analysis.verdicts"],
    ["analysis.driver"],
    ["analysis.incremental"],
    ["lint"],
    ["fixes", "reporters"],
    ["runtime.base"],
    ["runtime.data"],
    ["runtime.harness", "runtime.audit", "runtime.watch", "runtime.files"],
    ["runtime.assertions", "server"],
    ["testing", "__init__"],
    ["cli", "pytest_plugin"],
    ["__main__", "jupyter"],
]
LAYER_INDICES = {package: index for index, row in enumerate(LAYERS) for package in row}
ALLOWED_IMPORTERS = {
    "libcst": ("parsing", "analysis", "fixes", "runtime"),
    "numpy": ("runtime",),
    "scipy": ("runtime",),
    "sklearn": ("runtime",),
}


def get_module_name(path):
    return ".".join(path.relative_to(ROOT_DIRECTORY).with_suffix("").parts).removesuffix(
        ".__init__"
    )


TREES = {
    get_module_name(path): ast.parse(path.read_bytes())
    for path in sorted(ROOT_DIRECTORY.glob("leakguard/**/*.py"))
}


def iter_imported_modules(tree):
    """Yield every imported module, including those under `TYPE_CHECKING` or in a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"relative import at line {node.lineno}"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in TREES else node.module


IMPORTS = {module: set(iter_imported_modules(tree)) for module, tree in TREES.items()}
INTERNAL_IMPORTS = {module: imported & TREES.keys() for module, imported in IMPORTS.items()}


def find_layer(module):
    """Return the entry of `LAYERS` that contains `module`, or None."""
    name = module.partition(".")[2] or "__init__"
    return next((layer for layer in LAYER_INDICES if f"{name}.".startswith(f"{layer}.")), None)


def find_imported_layers(layer):
    modules = [module for module in TREES if find_layer(module) == layer]
    assert modules, f"{layer} has no modules"
    return {find_layer(target) for module in modules for target in INTERNAL_IMPORTS[module]} - {
        layer
    }


def test_every_module_with_code_belongs_to_a_layer():
    modules_with_code = [module for module, tree in TREES.items() if len(tree.body) > 1]
    assert [module for module in modules_with_code if find_layer(module) is None] == []


@pytest.mark.parametrize("layer", LAYER_INDICES)
def test_layer_imports_only_earlier_rows(layer):
    allowed = {other for other, index in LAYER_INDICES.items() if index < LAYER_INDICES[layer]}
    assert find_imported_layers(layer) - allowed == set()


def test_checks_import_only_the_domain():
    assert find_imported_layers("analysis.checks") == {"analysis.domain"}


@pytest.mark.parametrize("library", ALLOWED_IMPORTERS)
def test_library_is_imported_only_by_allowed_packages(library):
    importers = {
        module.split(".")[1]
        for module, imported in IMPORTS.items()
        if any(name.partition(".")[0] == library for name in imported)
    }
    assert importers == set(ALLOWED_IMPORTERS[library])


def test_modules_form_no_import_cycle():
    assert set(TopologicalSorter(INTERNAL_IMPORTS).static_order()) == set(TREES)


def test_sibling_packages_form_no_import_cycle():
    """Covers the nested packages that `LAYERS` does not order, such as those of `runtime.audit`."""
    packages = {module.rpartition(".")[0] for module in TREES}
    graph = defaultdict(set)
    for module, imported in INTERNAL_IMPORTS.items():
        for target in imported:
            source_parts, target_parts = module.split("."), target.split(".")
            for length in range(2, min(len(source_parts), len(target_parts)) + 1):
                pair = ".".join(source_parts[:length]), ".".join(target_parts[:length])
                if pair[0] != pair[1]:
                    if packages.issuperset(pair):
                        graph[pair[0]].add(pair[1])
                    break
    assert "leakguard.runtime.audit.shadow" in TopologicalSorter(graph).static_order()
