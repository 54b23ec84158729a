"""`gpkernels profile --against`: running `profile` in another commit, with that commit's package and model files."""

import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from gpkernels._io.git import Repository
from gpkernels.commands.profile import Profile
from gpkernels.environments import checkouts
from gpkernels.errors import UsageError
from gpkernels.measure import launcher
from gpkernels.measure.cell import Cell
from gpkernels.targets.spec import FunctionPath

# Every commit's `profile` takes these. They are always passed, in case the commit has other defaults.
_ORIGINAL_OPTIONS = "form", "sampler", "device", "dtype", "seed", "chains", "warmup", "draws"
# Old commits reject these, so each is passed only if it differs from its default.
_ADDED_OPTIONS = "target_accept", "max_tree_depth", "until_ess", "budget", "timeout"
# `python -m gpkernels`, stopping with its parent. The launcher is loaded by path, because old commits lack it.
_BOOTSTRAP = f"""
import runpy
runpy.run_path({launcher.__file__!r})["stop_with_parent"]()
runpy.run_module("gpkernels", run_name="__main__")
"""


def profile_commit(ref: str, cell: Cell, log_progress: Callable[[str], None] = lambda _: None) -> Profile:
    """Install the commit `ref` in a temporary environment, and return its profile of `cell`.

    Raises:
        UsageError: The model's file is outside the repository, or the commit is missing, does not build or prints no
            profile, as when it lacks one of the options.
    """
    repository = Repository.discover(Path.cwd())
    commit, model = repository.resolve_commit(ref), cell.model_name
    if function := FunctionPath.parse(cell.model):
        if not (relative_function := function.relative_to(repository.root)):
            raise UsageError(f"{function.file} is not in this repository, so {ref} has no version of it")
        model = str(relative_function)
    with checkouts.check_out(repository, commit) as checkout:
        log_progress(f"Installing and profiling {checkout.label}")
        working_tree = checkouts.Checkout("the working tree", repository.root)
        checkouts.copy_missing_file(checkouts.REQUIREMENTS_FILE, working_tree, checkout)
        checkouts.install_checkout(checkout, cell.device)
        stdout, stderr = _run_cli(checkout, ["profile", model, *format_options(cell), "--sweep=1", "--json"])
    if not stdout:
        raise UsageError(f"{ref} cannot be profiled: {stderr.strip().rpartition('\n')[2]}")
    return Profile.from_dict(json.loads(stdout))


def format_options(cell: Cell) -> list[str]:
    """Return the command-line options that make another commit's `profile` fit `cell`, from any directory."""
    names = [*_ORIGINAL_OPTIONS, *(name for name in _ADDED_OPTIONS if getattr(cell, name) != getattr(Cell, name))]
    options = [f"--{name.replace('_', '-')}={getattr(cell, name)}" for name in names]
    options += [f"--arg={name}={value!r}" for name, value in cell.args.items()]
    options += [f"--report={name}" for name in cell.report]
    if cell.dense_mass:
        options.append("--dense-mass")
    for name, file in ("data", cell.data), ("reference", cell.reference):
        if file is not None:
            options.append(f"--{name}={Path(file).resolve()}")
    return options


def _run_cli(checkout: checkouts.Checkout, arguments: list[str]) -> tuple[str, str]:
    """Run the `gpkernels` of `checkout` with `arguments`, and return its stdout and stderr."""
    command = [checkout.python, "-P", "-c", _BOOTSTRAP, *arguments]
    # A killed child cannot delete its temporary files, so TMPDIR is a directory that `check_out` deletes.
    environment = checkout.build_environment() | {"TMPDIR": str(checkout.tree.parent)}
    # `communicate` would close the child's stdin, which stops it. With stderr in a file, no pipe can fill up unread.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
        launcher.start_process(
            command, cwd=checkout.tree, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True
        ) as child,
    ):
        assert child.stdout is not None
        stdout = child.stdout.read()
        child.wait()
        stderr.seek(0)
        return stdout, stderr.read()
