"""Patches to asv for what its settings cannot express. asv.conf.json loads this module, and `track` runs it."""

import os
import signal
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

from asv import main, runner, step_detect, util
from asv.commands import compare
from asv.environment import Environment
from asv.graph import Graph
from asv.machine import Machine, MachineCollection

from gpkernels._io.files import atomic_write
from gpkernels.analysis import steps
from gpkernels.errors import Skip
from gpkernels.measure import machine
from gpkernels.measure.launcher import stop_with_parent

_HIGHER_IS_BETTER_SUFFIXES = ".track_ess_per_second", ".track_speed_up"

_original_write_json = util.write_json
_original_detect_steps = Graph.detect_steps
_original_run_benchmark = runner.run_benchmark
_original_checkout_project = Environment.checkout_project
_original_unroll_result = compare.unroll_result

# The indices of the skipped parameter combinations, by spawner, suite and parameters.
_skipped_indices: dict[tuple[Any, ...], set[int]] = defaultdict(set)


def setup() -> None:
    """Patch asv and register this machine. asv calls a plugin's function of this name when it loads the plugin."""
    util.write_json = _write_json_atomically
    runner.run_benchmark = _run_unless_skipped
    Environment.checkout_project = _checkout_and_invalidate_builds
    compare.unroll_result = _unroll_unless_higher_is_better
    step_detect.detect_steps = lambda y, w=None: steps.detect_segments(y)
    # The pool is ignored, because its processes would run asv's unpatched detector.
    Graph.detect_steps = lambda self, pool=None: _original_detect_steps(self)
    # uv ignores virtual environments on PATH, and would download this environment's base interpreter again.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).resolve().parent)])
    _register_machine()


def _register_machine() -> None:
    """Set asv's machine name and, if asv has no description of it, save one so that asv does not prompt."""
    Machine.hardcoded_machine_name = name = machine.get_machine_id()  # pyright: ignore[reportAttributeAccessIssue]
    try:
        MachineCollection.load(name)
    except util.UserError:
        host = machine.describe()
        gpu = {"gpu": f"{host['gpu']}, {host['gpu_memory']}, driver {host['driver']}"} if host["gpu"] else {}
        limits = {"num_cpu": str(host["cores"]), "ram": str(host["memory_bytes"])}
        MachineCollection.save(name, Machine.get_defaults() | gpu | limits | {"machine": name})


def _write_json_atomically(path: str, *arguments: Any, **options: Any) -> None:
    """Replace `path` atomically. asv overwrites it in place, so a kill or a full disk would lose earlier results."""
    if "graphs" in Path(path).parts:  # thousands of files, which `asv publish` regenerates
        return _original_write_json(path, *arguments, **options)
    with atomic_write(Path(path)) as temporary_path:
        return _original_write_json(temporary_path, *arguments, **options)


def _checkout_and_invalidate_builds(self: Any, repo: Any, commit_hash: str) -> None:
    """Check out `commit_hash` and touch its metadata files. Otherwise uv would reuse the previous commit's build."""
    _original_checkout_project(self, repo, commit_hash)
    for name in "pyproject.toml", "setup.py":
        for path in Path(self._build_root).rglob(name):
            path.touch()


def _unroll_unless_higher_is_better(name: str, *arguments: Any) -> Any:
    """Hide higher-is-better series from `asv compare` and `asv continuous`, where every increase is a regression."""
    return () if name.endswith(_HIGHER_IS_BETTER_SUFFIXES) else _original_unroll_result(name, *arguments)


def _run_unless_skipped(benchmark: dict[str, Any], spawner: Any, *, selected_idx: Any, **options: Any) -> Any:
    """Run `benchmark` without the parameter combinations that raised `Skip` for another metric of the same suite.

    asv starts one process per metric and combination, and most combinations are skipped.
    """
    combinations = dict(enumerate(map(", ".join, product(*benchmark["params"]))))
    suite_name = benchmark["name"].rpartition(".")[0]
    skipped = _skipped_indices[spawner, suite_name, *combinations.values()]  # each commit has its own spawner
    selected = set(combinations if selected_idx is None else selected_idx) - skipped
    result = _original_run_benchmark(benchmark, spawner, selected_idx=selected, **options)
    for index, combination in combinations.items():
        if f": {combination}\nasv: skipped: {Skip.__name__}(" in result.stderr:
            skipped.add(index)
    return result


if __name__ == "__main__":
    # asv.conf.json loads the module under this name. Patching from `__main__` would wrap each function twice.
    from gpkernels import asv_plugin

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits SIG_IGN
    stop_with_parent(signal.SIGINT)
    asv_plugin.setup()
    main.main()
