"""`gpkernels cores`: timing the numerical routines against their peers, other libraries' implementations.

`benchmarks/__init__.py` explains why these shapes are not shared with the asv suites.
"""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from itertools import groupby, product
from typing import Any

from gpkernels.errors import UsageError, require_choice
from gpkernels.measure import process
from gpkernels.measure.workloads import OWN_IMPLEMENTATION, ROUTINE_PEERS, Core

type Shape = tuple[int, int, int]  # size, batch, width
type ShapeTable = dict[str, list[Shape]]

# The rows of the table in docs/speed.md.
DEFAULT_SHAPES: ShapeTable = {
    "cholesky": [(11, 50, 1)],
    **{name: [(4, 50, 1), (11, 50, 1), (16, 50, 1), (11, 1000, 1)] for name in ("correlate", "correlate-grid")},
    "log-density": [(256, 1, 1), (700, 1, 1), (2048, 1, 1)],
    "gram": [(256, 1, 1), (256, 1, 8), (1024, 1, 1), (1024, 1, 4)],
    "hsgp-basis": [(700, 1, 20), (17_379, 1, 40)],
}
LARGE_SHAPES: ShapeTable = {
    **{name: [(11, 1000, 1), (11, 100_000, 1)] for name in ("cholesky", "correlate", "correlate-grid", "whiten")},
    "log-density": [(2048, 1, 1), (8192, 1, 1)],
    "gram": [(8192, 1, 4)],
    "hsgp-basis": [(1_000_000, 1, 40)],
}
_GRID_SIZES = 2, 7, 19, 33, 150, 2048
_GRID_BATCHES = 1, 30, 10_000
_DEFAULT_WIDTHS = {"gram": 3, "hsgp-basis": 30, "kronecker": 2}
_MAX_ELEMENT_COUNT = 2048**2  # over all matrices of a batch
_TIMEOUT_SECONDS = 3600


def plan_routines(names: Sequence[str], table: ShapeTable | None, device: str, dtype: str) -> list[Core]:
    """Return one workload for each routine and shape.

    Args:
        names: The routines. If it is empty, those in `table`, or all of them for the grid.
        table: The shapes of each routine, or None for the grid of sizes and batches.
        device: "cpu" or "gpu".
        dtype: "float64" or "float32".
    """
    for name in names:
        require_choice("routine", name, ROUTINE_PEERS)
    selected = names or table or ROUTINE_PEERS
    return [Core(name, *shape, device, dtype) for name in selected for shape in _list_shapes(name, table)]


def _list_shapes(name: str, table: ShapeTable | None) -> list[Shape]:
    width = _DEFAULT_WIDTHS.get(name, 1)
    if table is not None:
        return table.get(name, [(11, 50, width), (256, 1, width)])
    # The matrix of a Kronecker product has `size * width` rows.
    sizes = [min(size, _GRID_SIZES[-1] // width) if name == "kronecker" else size for size in _GRID_SIZES]
    return [
        (size, batch, width) for size, batch in product(sizes, _GRID_BATCHES) if batch * size**2 <= _MAX_ELEMENT_COUNT
    ]


def compare_routines(routines: Sequence[Core], baseline_only: bool) -> Iterator[dict[str, Any]]:
    """Time `routines` against their peers, or only against the JAX baseline if `baseline_only`.

    Yields:
        For each routine, its fields, its median `seconds` per call, and `ratios`: each peer's time divided by ours.

    Raises:
        UsageError: If a peer is not installed.
    """
    for name, group in groupby(routines, lambda routine: routine.name):
        workloads = list(group)
        peers = ["jax"] if baseline_only else ROUTINE_PEERS[name]
        if missing := [peer for peer in peers if find_spec(peer) is None]:
            raise UsageError(f"the peers {' and '.join(missing)} are not installed: pip install {' '.join(missing)}")
        results = process.call_in_subprocess(
            "gpkernels.measure.timing.timer:compare_each_with_peers",
            workloads,
            peers,
            settings=process.build_worker_environment(workloads[0].device, workloads[0].dtype),
            timeout=_TIMEOUT_SECONDS,
        )
        for workload, result in zip(workloads, results, strict=True):
            fields = {key: value for key, value in asdict(workload).items() if key != "implementation"}
            ratios = {peer: result[peer]["ratio"] for peer in peers}
            yield fields | {"seconds": statistics.median(result[OWN_IMPLEMENTATION]["seconds"]), "ratios": ratios}
