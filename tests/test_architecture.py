"""The structural rules of the library, checked on its syntax trees and signatures."""

import ast
import inspect
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import advt_lib as advt

# A module may import from its own layer and from earlier ones.
LAYERS = [
    ["core"],
    ["threat", "stats", "store"],
    ["execution"],
    ["data", "models", "decompositions"],
    ["denoisers"],
    ["attacks", "training"],
    ["evaluation", "search"],
    ["results", "leaderboard", "plots"],
    ["pipeline"],
    ["extensions"],
    ["widgets", "notebook", "cli"],
    ["__init__", "__main__"],
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names}

ROOT = Path(advt.__file__).parent
# By module name without "advt_lib.", such as "attacks.plans" or "attacks.__init__".
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in sorted(ROOT.rglob("*.py"))
}


def get_imported_names(tree):
    """Return the dotted names that `tree` imports, those inside functions included."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports must be absolute."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def get_imported_packages(tree):
    """Return the entries of `LAYERS` that `tree` imports from."""
    parts = [name.split(".") for name in get_imported_names(tree)]
    children = [(*rest, None)[0] for package, *rest in parts if package == "advt_lib"]
    return {child if child in LAYER_INDICES else "__init__" for child in children}


def get_public_definitions(node):
    """Return the functions and classes without a leading underscore in the body of `node`."""
    return [
        child
        for child in node.body
        if isinstance(child, ast.FunctionDef | ast.ClassDef) and not child.name.startswith("_")
    ]


def has_yield(node):
    """Return whether `node` yields, not counting its nested functions."""
    return any(
        isinstance(child, ast.Yield | ast.YieldFrom) or has_yield(child)
        for child in ast.iter_child_nodes(node)
        if not isinstance(child, ast.FunctionDef | ast.Lambda)
    )


def is_plan_generator(node):
    is_annotated_function = isinstance(node, ast.FunctionDef) and node.returns
    return is_annotated_function and ast.unparse(node.returns)[:5] == "Plan[" and has_yield(node)


def test_every_package_has_a_layer():
    assert {module.split(".")[0] for module in TREES} == set(LAYER_INDICES)


def test_no_module_imports_from_a_later_layer():
    violations = [
        (module, package)
        for module, tree in TREES.items()
        for package in get_imported_packages(tree)
        if LAYER_INDICES[package] > LAYER_INDICES[module.split(".")[0]]
    ]
    assert violations == []


def test_only_root_package_imports_extensions():
    importers = {
        module.split(".")[0]
        for module, tree in TREES.items()
        if "extensions" in get_imported_packages(tree)
    }
    assert importers == {"__init__", "extensions"}


def test_init_files_only_reexport():
    violations = [
        (module, ast.unparse(statement))
        for module, tree in TREES.items()
        if module.endswith("__init__")
        for statement in tree.body[1 if ast.get_docstring(tree) else 0 :]
        if not isinstance(statement, ast.ImportFrom)
        and not ast.unparse(statement).startswith("__all__ = ")
    ]
    assert violations == []


def test_no_function_has_the_name_of_its_module():
    functions = [
        f"{module}.{node.name}"
        for module, tree in TREES.items()
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and node.name == module.split(".")[-1]
    ]
    assert functions == ["results.comparison.comparison"]  # a released name


def test_public_class_names_are_unique():
    counts = Counter(
        node.name
        for tree in TREES.values()
        for node in get_public_definitions(tree)
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_plan_generators_are_only_in_plans_modules():
    file_stems = {
        module.split(".")[-1]
        for module, tree in TREES.items()
        if any(map(is_plan_generator, ast.walk(tree)))
    }
    assert file_stems == {"plans"}


def test_public_plan_functions_are_not_generators():
    """A generator function could not validate its arguments before its first round."""
    generators = [
        f"{module}.{node.name}"
        for module, tree in TREES.items()
        if module != "execution.plans"  # the combinators have nothing to validate
        for definition in get_public_definitions(tree)
        for node in (definition.body if isinstance(definition, ast.ClassDef) else [definition])
        if is_plan_generator(node) and not node.name.startswith("_")
    ]
    assert generators == []


def test_library_does_not_import_unittest():
    importers = [
        module
        for module, tree in TREES.items()
        if any(name.split(".")[0] in ("unittest", "mock") for name in get_imported_names(tree))
    ]
    assert importers == []


def test_only_private_api_module_uses_private_parts_of_ray():
    users = set()
    for module, tree in TREES.items():
        names = get_imported_names(tree)
        names += [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
        if any(re.match(r"(ray|tune)(\.\w+)*\._(?!_)", name) for name in names):
            users.add(module)
    assert users == {"execution.ray_backend.private_api"}


def test_importing_library_imports_neither_ray_nor_jupyter():
    code = "import sys, advt_lib; print(*{'ray', 'IPython', 'papermill'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_public_functions_classes_and_methods_have_docstrings():
    undocumented = []
    for module, tree in TREES.items():
        for definition in get_public_definitions(tree):
            is_class = isinstance(definition, ast.ClassDef)
            nodes = [definition, *(get_public_definitions(definition) if is_class else [])]
            undocumented += [(module, node.name) for node in nodes if not ast.get_docstring(node)]
    assert undocumented == []


@pytest.mark.parametrize("name", advt.__all__)
def test_docstring_mentions_every_parameter(name):
    definition = getattr(advt, name)
    words = set(re.findall(r"\w+", definition.__doc__))
    assert set(inspect.signature(definition).parameters) - words == set()
