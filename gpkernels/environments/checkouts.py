"""Exporting a commit or the working tree, and installing it in its own virtual environment."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpkernels._io.git import Repository
from gpkernels.errors import UsageError
from gpkernels.measure.machine import LIBRARIES

REQUIREMENTS_FILE = Path("benchmarks", "requirements.txt")
_EXACT_PIN_PATTERN = re.compile(r"\s*([\w.-]+)\s*(\[.*\])?\s*==[^*]*$")
_MAX_ERROR_LENGTH = 400


@dataclass(frozen=True)
class Checkout:
    """A copy of one revision's files.

    Attributes:
        label: The revision's name in messages.
        tree: The directory that contains the files. The virtual environment is its sibling.
    """

    label: str
    tree: Path

    @property
    def venv_directory(self) -> Path:
        """The virtual environment that `install_checkout` creates."""
        return self.tree.parent / "environment"

    @property
    def python(self) -> Path:
        """The interpreter of the virtual environment."""
        return self.venv_directory / "bin" / "python"

    def build_environment(self) -> dict[str, str]:
        """Return the environment variables for a process that runs in the virtual environment."""
        # PYTHONPATH would expose this process's packages. Without cached bytecode, each of the revision's many
        # processes would recompile every module that it imports.
        excluded = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"
        inherited = {name: value for name, value in os.environ.items() if name not in excluded}
        return inherited | dict.fromkeys(["VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"], str(self.venv_directory))

    def find_unpinned_libraries(self) -> list[str]:
        """Return the measured libraries for which the revision specifies no exact version."""
        project = _read_toml(self.tree / "pyproject.toml")
        requirements = [
            *project.get("dependency-groups", {}).get("pins", []),
            *project.get("project", {}).get("dependencies", []),
            *(f"{package['name']}==" for package in _read_toml(self.tree / "uv.lock").get("package", [])),
        ]
        if (self.tree / REQUIREMENTS_FILE).exists():
            requirements += (self.tree / REQUIREMENTS_FILE).read_text(encoding="utf-8-sig").splitlines()
        matches = (_EXACT_PIN_PATTERN.match(str(requirement)) for requirement in requirements)
        pinned = {match[1].lower().replace("_", "-") for match in matches if match}
        return [library for library in LIBRARIES if library not in pinned]


def build_install_commands(tree: Path) -> list[list[str]]:
    """Return the arguments of the uv commands that, run in `tree`, install it with its lock file or its pins."""
    commands, pip_arguments = [], []
    if (tree / REQUIREMENTS_FILE).exists():
        pip_arguments += ["--requirements", str(REQUIREMENTS_FILE)]
    if (tree / "uv.lock").exists():
        commands.append(["sync", "--frozen", "--inexact", "--no-editable"])
    else:
        project = _read_toml(tree / "pyproject.toml")
        if "build-system" in project:
            pip_arguments.append(".")
        elif "project" in project:
            pip_arguments += ["--requirements", "pyproject.toml"]
        if "pins" in project.get("dependency-groups", {}):
            pip_arguments += ["--group", "pins"]
    if pip_arguments:
        commands.append(["pip", "install", *pip_arguments])
    return commands


@contextmanager
def check_out(repository: Repository, commit: str | None) -> Iterator[Checkout]:
    """Copy the files of `commit`, or of the working tree if it is None, to a temporary directory."""
    with tempfile.TemporaryDirectory(prefix="gpkernels-") as directory:
        checkout = Checkout(commit[:8] if commit else "the working tree", Path(directory, "tree"))
        repository.export(commit, checkout.tree)
        yield checkout


def copy_missing_file(relative_path: Path, source: Checkout, destination: Checkout) -> bool:
    """Copy `relative_path` if only `source` has it, and return whether it was copied.

    This supplies the files that `gpkernels init` writes to a commit that predates them.
    """
    source_path, destination_path = source.tree / relative_path, destination.tree / relative_path
    if destination_path.exists() or not source_path.exists():
        return False
    destination_path.parent.mkdir(exist_ok=True)
    shutil.copy(source_path, destination_path)
    return True


def install_checkout(
    checkout: Checkout, device: str, overrides: Sequence[str] = (), *, compile_only: bool = False
) -> None:
    """Create the virtual environment of `checkout`, and install the revision and its requirements in it.

    Args:
        checkout: The revision to install.
        device: With "gpu", JAX's CUDA plugin is installed too.
        overrides: Requirements that replace the revision's own pins.
        compile_only: Install the CUDA plugin even if the machine has no GPU.

    Raises:
        UsageError: If installation fails, or gpkernels cannot be imported afterwards.
    """
    from uv import find_uv_bin  # a GPU host that only profiles need not have uv

    uv = find_uv_bin()
    commands = [[uv, "venv", "--no-project", "--python", sys.executable, str(checkout.venv_directory)]]
    commands += [[uv, *arguments] for arguments in build_install_commands(checkout.tree)]
    if overrides:
        commands.append([uv, "pip", "install", "--", *overrides])
    if device == "gpu":
        cuda_options = ["--compile-only"] if compile_only else []
        commands.append([str(checkout.python), "-P", "-m", "gpkernels.cuda", *cuda_options])
    else:
        commands.append([str(checkout.python), "-P", "-c", "import gpkernels"])
    for command in commands:
        result = subprocess.run(
            command, cwd=checkout.tree, env=checkout.build_environment(), capture_output=True, text=True, check=False
        )
        if result.returncode:
            message = " ".join(result.stderr.split())[-_MAX_ERROR_LENGTH:]
            raise UsageError(f"{checkout.label} does not build: {message}")


def _read_toml(path: Path) -> dict[str, Any]:
    """Parse `path`. A missing or invalid file gives an empty table; uv reports an invalid one during installation."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except (FileNotFoundError, tomllib.TOMLDecodeError):
        return {}
