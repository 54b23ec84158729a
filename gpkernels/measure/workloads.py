"""The workloads that can be timed besides a fit: a numerical routine, and a model's log density."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpkernels import models
from gpkernels.errors import UsageError, require_choice
from gpkernels.measure.cell import DEVICES, Cell
from gpkernels.targets.spec import File, ModelName

OWN_IMPLEMENTATION = "gpkernels"
SAMPLE_SECONDS = 0.005  # short enough that the machine's speed hardly drifts between two functions' samples
# The other implementations of each routine. "jax" is the baseline: the same computation on standard JAX operations.
ROUTINE_PEERS = {
    "gram": ("jax", "tinygp", "gpjax"),
    "cholesky": ("jax",),
    "solve": ("jax",),
    "correlate": ("jax",),
    "correlate-grid": ("jax",),
    "log-density": ("jax", "tinygp", "gpjax", "numpyro"),
    "kronecker": ("jax",),
    "condition": ("jax", "tinygp"),
    "hsgp-basis": ("jax", "numpyro", "pymc"),
    "hsgp-scales": ("jax", "numpyro"),
    "whiten": ("jax",),
    "stand-in": ("jax",),
}
DENSITY_FORMS = (*models.FORMS, "pymc")


@dataclass(frozen=True)
class Core:
    """A numerical routine as a workload: its value, and its gradient if it has parameters, on seeded inputs.

    docs/speed.md lists what each routine computes.

    Raises:
        UsageError: A field has an unknown name, or `size`, `batch` or `width` is less than 1.
    """

    name: str
    """One of the routines under "cores" in `gpkernels list`."""
    size: int
    """The problem size, such as the number of points or the order of a matrix."""
    batch: int = 1
    """The number of independent problems in one call."""
    width: int = 1
    """The input columns of a Gram matrix, the functions of an HSGP basis, or the outputs of a Kronecker product."""
    device: str = "cpu"
    """`"cpu"` or `"gpu"`."""
    dtype: str = "float64"
    """`"float64"` or `"float32"`."""
    implementation: str = OWN_IMPLEMENTATION
    """`"gpkernels"`, `"jax"` for the baseline, or another library that has this routine."""

    def __post_init__(self) -> None:
        require_choice("routine", self.name, ROUTINE_PEERS)
        require_choice("implementation", self.implementation, (OWN_IMPLEMENTATION, *ROUTINE_PEERS[self.name]))
        require_choice("device", self.device, DEVICES)
        require_choice("dtype", self.dtype, models.DTYPES)
        for name in "size", "batch", "width":
            if getattr(self, name) < 1:
                raise UsageError(f"{name} must be >= 1, got {getattr(self, name)}")


@dataclass(frozen=True)
class Density:
    """A model's unconstrained log density as a workload, evaluated at one point for each chain.

    Raises:
        UsageError: A field has an unknown name, or `chains` is less than 1.
    """

    model: ModelName
    """A built-in model's name, a `path/to/file.py:function`, or a function."""
    form: str = "tuned"
    """`"tuned"`, `"plain"`, `"auto"`, or `"pymc"` for the native PyMC version of a built-in model."""
    chains: int = 1
    """The number of points. Several are evaluated under `jax.vmap`."""
    gradient: bool = True
    """Whether to compute the gradient as well as the value."""
    device: str = "cpu"
    """`"cpu"` or `"gpu"`."""
    dtype: str = "float64"
    """`"float64"` or `"float32"`."""
    data: File | None = None
    """A data file, as in `Cell`."""
    args: Mapping[str, Any] = field(default_factory=dict)
    """The model's keyword arguments."""

    def __post_init__(self) -> None:
        models.is_builtin(self.model)  # raises for an unknown name
        require_choice("form", self.form, DENSITY_FORMS)
        require_choice("device", self.device, DEVICES)
        require_choice("dtype", self.dtype, models.DTYPES)
        if self.chains < 1:
            raise UsageError(f"chains must be >= 1, got {self.chains}")

    @classmethod
    def from_cell(cls, cell: Cell, chains: int) -> Density:
        """Describe the gradient that a fit evaluates.

        Args:
            cell: The configuration of the fit.
            chains: The number of vectorised chains.

        Returns:
            The workload, in the native PyMC form if that is what the sampler of `cell` uses.
        """
        is_native = (cell.sampler, cell.form) == ("pymc", "plain") and models.has_native_pymc_form(cell.model)
        form = "pymc" if is_native else cell.form
        return cls(cell.model, form, chains, device=cell.device, dtype=cell.dtype, data=cell.data, args=cell.args)
