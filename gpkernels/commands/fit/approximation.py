"""The error of each `hsgp.Basis` in a model, at the kernels of its posterior draws."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro import handlers

from gpkernels import hsgp
from gpkernels.commands.fit.replay import Arrays, count_draws
from gpkernels.hsgp.basis import scales_observer
from gpkernels.kernels import Kernel
from gpkernels.output.pages import Section
from gpkernels.output.tables import format_number
from gpkernels.targets.base import Target, name_leaves
from gpkernels.targets.density_target import DensityTarget
from gpkernels.targets.numpyro_target import NumPyroTarget

TOLERANCE = 0.01  # the default of `hsgp.advise`
_DRAW_COUNT = 100
_GRID_POINT_COUNT = 256

type _Call = tuple[hsgp.Basis, Kernel]


class Approximation(NamedTuple):
    """The assessment of one basis."""

    basis: hsgp.Basis
    lengthscales: np.ndarray | None
    """The 5% and 95% quantiles of the length scale, or None if the kernel has no single one."""
    errors: np.ndarray
    """The median and the 95% quantile of `hsgp.error`."""
    problem: str | None
    """Which of m and c is too small, or None if the error is within `TOLERANCE`."""


def assess_bases(target: Target, posterior: Arrays) -> list[Approximation]:
    """Return an assessment for each call of `Basis.scales` in `target`, over `_DRAW_COUNT` draws of `posterior`."""
    evaluate = _get_evaluator(target, posterior)
    if evaluate is None:
        return []
    calls: dict[int, list[_Call]] = defaultdict(list)
    call_indices = count()

    def record_call(index: int, basis: hsgp.Basis, kernel: Kernel) -> None:
        calls[index].append(jax.tree.map(np.array, (basis, kernel)))

    def observe_scales(basis: hsgp.Basis, kernel: Kernel) -> None:
        if basis.c is not None:  # a callback receives concrete values even inside the model's own `jit` or `vmap`
            jax.debug.callback(partial(record_call, next(call_indices)), basis, kernel)

    sample_shape = count_draws(posterior)
    flat_indices = np.unique(np.linspace(0, math.prod(sample_shape) - 1, _DRAW_COUNT).astype(int))
    jax.clear_caches()  # a function that the model has already traced would not call the observer
    token, compiled = scales_observer.set(observe_scales), jax.jit(evaluate)
    try:
        for index in zip(*np.unravel_index(flat_indices, sample_shape), strict=True):
            compiled({name: values[index] for name, values in posterior.items()})
        jax.effects_barrier()
    finally:
        scales_observer.reset(token)
        jax.clear_caches()
    return [_assess_calls(calls[index]) for index in sorted(calls)]


def list_problems(approximations: list[Approximation]) -> list[str]:
    """Return one line for each of `approximations` whose error exceeds `TOLERANCE`."""
    return [
        f"HSGP basis {number} has an error of up to {each.errors[1]:.2g}: {each.problem}"
        for number, each in enumerate(approximations, 1)
        if each.problem
    ]


def build_section(approximations: list[Approximation]) -> Section:
    """Return the section with a table row for each of `approximations`."""
    rows = [
        {
            "basis": number,
            "m": _format_columns(each.basis.m),
            "c": _format_columns(each.basis.c),
            "length scale, 5 to 95%": "–"
            if each.lengthscales is None
            else " to ".join(map(_format_columns, each.lengthscales)),
            "median error": format_number(each.errors[0]),
            "95% quantile": format_number(each.errors[1]),
            "assessment": each.problem or "adequate",
        }
        for number, each in enumerate(approximations, 1)
    ]
    text = (
        "The largest error of the approximate covariance over the range of the inputs, relative to the kernel's "
        f"variance, at up to {_DRAW_COUNT} posterior draws. A basis is adequate if the 95% quantile is at most "
        f"{TOLERANCE}. Bases are numbered in the order in which the model uses them."
    )
    return Section("HSGP approximation", [text], pd.DataFrame(rows))


def _get_evaluator(target: Target, posterior: Arrays) -> Callable[[Arrays], Any] | None:
    """Return a function that runs the model at one draw, or None if the draws do not determine its parameters."""
    if isinstance(target, NumPyroTarget):

        def run_model(draw: Any) -> None:
            handlers.substitute(handlers.seed(target.model, 0), {name: draw[name] for name in target.centre})(
                *target.data
            )

        return run_model
    if isinstance(target, DensityTarget) and _has_identity_quantities(target):
        names = [name for name, _ in name_leaves(target.centre)]
        structure = jax.tree.structure(target.centre)
        return lambda draw: target.log_density(jax.tree.unflatten(structure, [draw[name] for name in names]))
    return None


def _has_identity_quantities(target: DensityTarget) -> bool:
    return target.quantities(target.centre) is target.centre


def _assess_calls(calls: list[_Call]) -> Approximation:
    basis, kernel = calls[0]
    errors, boundary_errors, truncation_errors = np.quantile(
        [_compute_errors(*call) for call in calls], [0.5, 0.95], 0
    ).T
    has_lengthscale = hasattr(kernel, "lengthscale")
    lengthscales: Any = [getattr(kernel, "lengthscale", 0) for _, kernel in calls]
    lengthscales = np.quantile(lengthscales, [0.05, 0.95], 0) if has_lengthscale else None
    if not errors[1] > TOLERANCE:
        return Approximation(basis, lengthscales, errors, None if np.isfinite(errors[1]) else "the error is undefined")
    if boundary_errors[1] <= TOLERANCE / 2:
        problem = "m is too small"
    else:
        problem = "m and c are too small" if truncation_errors[1] > TOLERANCE / 2 else "c is too small"
    try:
        m, c = hsgp.advise(kernel, _build_grid(basis), lengthscales, TOLERANCE)
        problem += f"; hsgp.advise gives m = {_format_columns(m)} and c = {_format_columns(c)}"
    except (ValueError, TypeError):  # it has no advice for this kernel or range
        pass
    return Approximation(basis, lengthscales, errors, problem)


@jax.jit
def _compute_errors(basis: hsgp.Basis, kernel: Kernel) -> jax.Array:
    """Return `hsgp.error`, and estimates of the parts of it that the boundary and the truncation cause."""
    # The kernel is stationary, so the box can be centred on zero, where no precision is lost.
    basis = replace(basis, centre=jnp.zeros_like(basis.centre), centre_residual=0.0)
    grid = _build_grid(basis)
    origin = jnp.zeros_like(grid[:1])
    variance = kernel.diagonal(origin)[0]
    # The boundary subtracts the covariance of a point with its reflection.
    boundary = jnp.abs(kernel(origin, jnp.diag(2 * (basis.half_width - grid[-1])))).max()

    def compute_variances(basis: hsgp.Basis) -> jax.Array:
        return ((basis(grid) * basis.scales(kernel)) ** 2).sum(1)

    doubled = replace(basis, m=tuple(2 * m for m in basis.m))
    truncation = (compute_variances(doubled) - compute_variances(basis)).max()
    return jnp.stack([hsgp.error(basis, kernel, grid), boundary / variance, truncation / variance])


def _build_grid(basis: hsgp.Basis) -> jax.Array:
    """Return a regular grid over the range that `basis` was constructed around, centred on zero."""
    dimensions = len(basis.m)
    axis = np.linspace(-1, 1, round(_GRID_POINT_COUNT ** (1 / dimensions)))
    unit_grid = np.stack(np.meshgrid(*[axis] * dimensions), -1).reshape(-1, dimensions)
    return jnp.asarray(unit_grid / np.array(basis.c), basis.half_width.dtype) * basis.half_width


def _format_columns(values: Any) -> str:
    return " × ".join(f"{value:.3g}" if isinstance(value, float) else str(value) for value in np.ravel(values).tolist())
