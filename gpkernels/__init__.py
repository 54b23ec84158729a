"""Fast Gaussian-process routines on JAX, and the benchmark suite that tracks them.

Importing this package imports no JAX and changes no setting. The numerical routines are in the modules `kernels`,
`linalg`, `hsgp` and `whiten`.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gpkernels.commands.compare import compare
from gpkernels.commands.fit import fit, read_fit
from gpkernels.commands.predict import predict
from gpkernels.commands.sample_posterior import sample_posterior
from gpkernels.errors import ConvergenceWarning, UsageError
from gpkernels.measure.cell import Cell
from gpkernels.measure.compile_only import compile_for_gpu
from gpkernels.measure.record import Record
from gpkernels.measure.run import run
from gpkernels.measure.timing import compiled
from gpkernels.measure.workloads import Core, Density
from gpkernels.models import load
from gpkernels.targets.spec import File

if TYPE_CHECKING:
    import pandas

__version__ = "0.1.0"

__all__ = [
    "Cell",
    "ConvergenceWarning",
    "Core",
    "Density",
    "Record",
    "UsageError",
    "compare",
    "compile_for_gpu",
    "compiled",
    "fit",
    "load",
    "predict",
    "read_fit",
    "results",
    "run",
    "sample_posterior",
]


def results(*paths: File) -> pandas.DataFrame:
    """Load stored benchmark results as a table.

    Args:
        *paths: Directories of asv results, or files written by `gpkernels bench --json`. The default is `.asv`.

    Returns:
        A data frame with one row for each measured value of a metric, oldest first.

    Raises:
        UsageError: A path holds no readable results.
    """
    from gpkernels.analysis import history

    return history.read_history([Path(path) for path in paths or [".asv"]]).table
