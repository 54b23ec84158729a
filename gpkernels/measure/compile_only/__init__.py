"""Counting the launches, loops and memory of a workload compiled for a GPU. Nothing executes, so no GPU is needed."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import util
from typing import Any

from gpkernels.errors import UsageError, require_choice
from gpkernels.measure import process
from gpkernels.measure.cell import Cell
from gpkernels.measure.compile_only.cards import CARDS, DEFAULT_CARD
from gpkernels.measure.workloads import Core, Density

_NO_COMPILER_MESSAGE = (
    "--compile-only needs JAX's CUDA plugin, which is not installed. No GPU is required: install the cuda extra, with "
    "pip install '.[cuda]' in a clone of gpkernels, or run pip install 'jax[cuda13]'"
)
_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True, kw_only=True)
class Loop:
    """A while loop in a compiled GPU program."""

    depth: int
    """The number of enclosing loops."""
    trip_count: int | None
    """The number of iterations. None if it depends on the data, or if the loop is over a sampler's iterations."""
    launches: int
    """The launches in one iteration."""
    on_host: bool
    """Whether the host drives each iteration, because the loop is not inside a CUDA graph."""
    blocked_by: list[str]
    """The operations within it that a CUDA graph cannot capture."""


@dataclass(frozen=True, kw_only=True)
class Counts:
    """The operation counts and memory use of one compiled GPU program.

    A loop's body is counted `trip_count` times, or once if that is None. Each branch is counted once.
    """

    launches: int
    """XLA's own kernels plus library calls. A library call may start several kernels."""
    parts: dict[str, int]
    """`launches` by part of the model, the largest first."""
    library_calls: dict[str, int]
    """The number of calls of each cuSOLVER, cuBLAS or other library function."""
    copies: int
    """Copies and fills of device memory, which are not among `launches`."""
    loops: list[Loop]
    """Every loop, each before those that it contains."""
    temporary_bytes: int
    """The program's scratch memory on the device."""
    compile_seconds: float
    """This machine's CPU time for tracing, lowering and compiling, without autotuning."""

    @property
    def host_loops(self) -> list[Loop]:
        """The loops that synchronize with the host in every iteration."""
        return [loop for loop in self.loops if loop.on_host]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Counts:
        """Return the counts that `dataclasses.asdict` converted to `stored`. Unknown top-level keys are ignored."""
        fields = {name: stored[name] for name in cls.__dataclass_fields__ if name != "loops"}
        return cls(**fields, loops=[Loop(**loop) for loop in stored["loops"]])


def require_compiler(card: str) -> None:
    """Raise UsageError if `card` is unknown, or JAX's CUDA plugin is not installed."""
    require_choice("card", card, CARDS)
    if not has_compiler():
        raise UsageError(_NO_COMPILER_MESSAGE)


def build_environment(dtype: str) -> dict[str, str]:
    """Return the variables of a process that runs on the CPU, and compiles as a measured GPU process would."""
    return process.build_worker_environment("cpu", dtype) | process.build_gpu_compiler_settings()


def has_compiler() -> bool:
    """Return whether JAX's CUDA plugin, which contains XLA's GPU compiler, is installed."""
    return any(util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))


def compile_for_gpu(*workloads: Core | Density | Cell, card: str = DEFAULT_CARD) -> dict[str, Counts]:
    """Compile workloads of one model or routine for a GPU, in a fresh process, and count what each would launch.

    Args:
        *workloads: What to compile. All must have the same dtype, and their `device` is ignored.
        card: The GPU to compile for: "a100", "h100" or "b200".

    Returns:
        The counts of each program: "routine" for a `Core`, "gradient" or "density" for a `Density`, and for a `Cell`
        "step" and, if that is a separate program, "warm-up".

    Raises:
        UsageError: `card` is unknown, JAX's CUDA plugin is not installed, or a program has a host callback or does not
            compile.
    """
    require_compiler(card)
    settings = build_environment(workloads[0].dtype)
    function = "gpkernels.measure.compile_only.programs:count_programs"
    return process.call_in_subprocess(function, workloads, card, settings=settings, timeout=_TIMEOUT_SECONDS)
