"""`pyproject.toml` declares every distribution that the repository imports."""

import ast
import sys
import tomllib
from functools import cache
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
map_modules_to_distributions = cache(metadata.packages_distributions)


def list_group_requirements(group):
    for entry in PYPROJECT["dependency-groups"][group]:
        yield from [entry] if isinstance(entry, str) else list_group_requirements(entry["include-group"])


def list_imported_modules(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def find_undeclared_imports(directory, requirements, local_modules):
    """Return a file that imports each module that neither `requirements` nor the standard library provides."""
    declared = {canonicalize_name(Requirement(requirement).name) for requirement in requirements}
    undeclared = {}
    for path in directory.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        if source.startswith("# /// script"):  # a PEP 723 script declares its own dependencies
            continue
        for module in set(list_imported_modules(source)) - sys.stdlib_module_names - local_modules:
            if declared.isdisjoint(map(canonicalize_name, map_modules_to_distributions().get(module, [module]))):
                undeclared[module] = path
    return undeclared


def test_package_imports_only_declared_dependencies():
    project = PYPROJECT["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["cluster"]]
    requirements += list_group_requirements("peers")  # imported only to be compared against, if installed
    assert find_undeclared_imports(ROOT / "gpkernels", requirements, {"gpkernels"}) == {}


@pytest.mark.parametrize("directory", ["benchmarks", "tests", "tools"])
def test_development_code_imports_only_declared_dependencies(directory):
    requirements = [*PYPROJECT["project"]["dependencies"], *list_group_requirements("dev")]
    local_modules = {"gpkernels", "benchmarks", *(path.stem for path in (ROOT / "tools").iterdir())}
    local_modules |= {path.stem for path in (ROOT / directory).rglob("*.py") if not path.stem.startswith("test_")}
    assert find_undeclared_imports(ROOT / directory, requirements, local_modules) == {}


def test_dependency_check_reports_an_undeclared_import(tmp_path):
    path = tmp_path / "module.py"
    path.write_text("import os, pynvml\n\ndef load():\n    from arviz_base import from_dict\n")
    assert find_undeclared_imports(tmp_path, ["nvidia-ml-py>=12"], set()) == {"arviz_base": path}
