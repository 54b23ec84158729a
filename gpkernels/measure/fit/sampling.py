"""The entry points of a fit in the worker process: load the model, sample, assess the draws and build the record."""

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gpkernels import models, samplers
from gpkernels.errors import UsageError
from gpkernels.measure import machine
from gpkernels.measure.cell import Cell
from gpkernels.measure.fit import coordinates, reference
from gpkernels.measure.fit.diagnostics import Diagnostics, format_labels
from gpkernels.measure.fit.status import MIN_ESS, FitAssessment, assess_fit
from gpkernels.measure.record import Record
from gpkernels.measure.run import FitResult, MomentsPolicy
from gpkernels.samplers import Sampler, SamplerOutput
from gpkernels.samplers.chains import count_superchains, draw_starting_points
from gpkernels.targets import user
from gpkernels.targets.base import Target

MAX_DERIVED_VALUES = 50_000_000  # of one deterministic variable, over all chains and draws
_DRAW_COPY_COUNT = 4  # the copies of the draws that the device, the host and the diagnostics hold together
_MIN_GROWTH, _MAX_GROWTH = 1.25, 4  # the bounds on the factor by which `until_ess` extends the chains


def require_device(device: str) -> None:
    """Raise a UsageError unless JAX's default device has the platform `device`, "cpu" or "gpu"."""
    try:
        (default_device,) = jax.device_put(np.zeros(1)).devices()
    except RuntimeError as error:
        raise UsageError(machine.NO_GPU_MESSAGE) from error
    if default_device.platform != device:
        raise UsageError(machine.NO_GPU_MESSAGE)


def run_fit(cell: Cell, chain_method: str, moments: MomentsPolicy) -> FitResult:
    """Fit `cell`, and return its record, with the posterior moments if the fit is "ok" and `moments` requests them."""
    record, output, _ = sample_cell(cell, chain_method)
    needs_moments = record.status == "ok" and (
        moments == "always" or (moments == "unreferenced" and not record.reference)
    )
    return FitResult(record, reference.to_csv(reference.compute_moments(output.draws)) if needs_moments else None)


def sample_cell(
    cell: Cell,
    chain_method: str,
    *,
    on_draws: Callable[[SamplerOutput], None] | None = None,
    execution_context: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> tuple[Record, SamplerOutput, Target]:
    """Fit `cell` in this process, and assess the draws.

    Args:
        cell: The benchmark configuration.
        chain_method: One of `samplers.CHAIN_METHODS`.
        on_draws: Called with the sampler's output before the diagnostics are computed. If it is given, the output
            contains every quantity, but only the reported ones are assessed.
        execution_context: See `SamplerSettings`.

    Returns:
        The record, the sampler's output, and the target: for the automatic form, the one that it was made from.

    Raises:
        UsageError: The device is unavailable, the model or its reference is invalid, or the draws exceed the memory.
    """
    keep_all_quantities = on_draws is not None
    require_device(cell.device)
    sampler_class = samplers.get_sampler_class(cell.sampler)
    # The native PyMC version of a built-in model defines only the reported quantities.
    native = sampler_class.prefers_native_pymc and not keep_all_quantities and cell.form == "plain"
    target = models.load(
        cell.model, cell.form, data=cell.data, dtype=cell.dtype, args=cell.args, report=cell.report, native=native
    )
    is_builtin = models.is_builtin(cell.model)
    with user.convert_user_errors(cell.model):
        kept, omitted = ((), []) if is_builtin else _select_kept_quantities(cell, target)
        target = replace(target, reported=target.reported or kept)
        max_draw_count = _compute_max_draw_count(cell, target)
        starting_points = draw_starting_points(target, cell.chains, cell.seed)
    reference_posterior = _load_reference(cell, target)
    settings = replace(cell.build_settings(chain_method, target.target_accept), execution_context=execution_context)
    sampler = sampler_class(
        replace(target, reported=kept) if keep_all_quantities else target, starting_points, settings
    )
    jax.clear_caches()  # otherwise the fit could reuse what the checks above traced or compiled, and appear faster

    @cache
    def find_flat_coordinates() -> list[str]:
        return [] if is_builtin else coordinates.find_flat_coordinates(target, starting_points[0])

    def assess_output(output: SamplerOutput) -> tuple[Diagnostics, FitAssessment, bool]:
        if on_draws:
            on_draws(output)
        diagnostics, assessment = assess_draws(cell, target, settings, output, reference_posterior)
        if assessment.status != "ok" and (flat_coordinates := find_flat_coordinates()):
            advice = "give each a prior, or remove it from the model; obs_mask creates one for each observed entry"
            reason = f"the model gives no density to {format_labels(flat_coordinates)}"
            return diagnostics, FitAssessment("unconverged", reason, advice), True
        return diagnostics, assessment, assessment.status != "unconverged"

    output, diagnostics, assessment, peak_memory_bytes = _sample_until_final(
        sampler, cell, assess_output, max_draw_count, target.setup_seconds or 0.0
    )
    notes = [] if is_builtin or target.has_observations() else ["nothing is observed, so these are draws of the prior"]
    notes += cell.describe_unused_options(chain_method, sampler_class.is_nuts)
    if omitted:
        notes.append(
            f"not kept, since each has over {MAX_DERIVED_VALUES:,} values in all draws: {format_labels(omitted)}"
        )
    if target.setup_note:
        notes.append(target.setup_note)
    if diagnostics.excluded_scalars:
        notes.append(f"NaN in every draw, so excluded: {format_labels(diagnostics.excluded_scalars)}")
    record = Record.from_cell(
        cell,
        draws=output.steps.shape[1],
        target_accept=settings.target_accept if sampler_class.is_nuts else None,
        max_tree_depth=settings.max_tree_depth if sampler_class.is_nuts else None,
        chain_method=chain_method,
        superchains=count_superchains(cell.chains),
        wrapped=output.wrapped,
        blas_threads=int(os.environ["OPENBLAS_NUM_THREADS"]),
        notes=notes,
        wall_seconds=output.wall_seconds,
        setup_seconds=target.setup_seconds,
        compile_seconds=output.compile_seconds,
        trace_seconds=output.trace_seconds,
        warmup_seconds=output.warmup_seconds,
        sampling_seconds=output.sampling_seconds,
        transfer_seconds=output.transfer_seconds,
        peak_memory_bytes=peak_memory_bytes,
        peak_device_memory_bytes=(jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use"),
        gradients=int(output.steps.sum()),
        divergences=int(output.diverging.sum()),
        ess_bulk=diagnostics.ess_bulk.value,
        ess_tail=diagnostics.ess_tail.value,
        rhat=diagnostics.rhat.value,
        ess_per_second=diagnostics.ess_bulk.value / output.wall_seconds if assessment.status == "ok" else None,
        reference=reference_posterior is not None,
        machine=machine.describe(),
        **assessment._asdict(),
    )
    return record, output, target.get_original()


def assess_draws(
    cell: Cell,
    target: Target,
    settings: samplers.SamplerSettings,
    output: SamplerOutput,
    reference_posterior: reference.Reference | None = None,
) -> tuple[Diagnostics, FitAssessment]:
    """Return the diagnostics of the quantities in `output` that `target` reports, and the status that they give."""
    reported_draws = {name: output.draws[name] for name in target.reported or output.draws}
    diagnostics = Diagnostics.from_draws(reported_draws, count_superchains(cell.chains))
    assert output.coordinate_ranges is not None
    return diagnostics, assess_fit(
        replace(output, draws=reported_draws),
        diagnostics,
        settings,
        reference_posterior,
        required_ess=cell.until_ess or MIN_ESS,
        is_nuts=samplers.get_sampler_class(cell.sampler).is_nuts,
        immobile_coordinates=coordinates.find_immobile_coordinates(target, output.coordinate_ranges),
    )


def _sample_until_final(
    sampler: Sampler,
    cell: Cell,
    assess_output: Callable[[SamplerOutput], tuple[Diagnostics, FitAssessment, bool]],
    max_draw_count: int,
    setup_seconds: float,
) -> tuple[SamplerOutput, Diagnostics, FitAssessment, int]:
    """Sample once or, with `cell.until_ess`, until the assessment is final or the budget or memory is exhausted.

    Args:
        sampler: The sampler of the model.
        cell: The benchmark configuration.
        assess_output: Returns the diagnostics, the assessment, and whether the assessment is final, which means that
            more draws could not change it.
        max_draw_count: The number of draws per chain that fits in memory.
        setup_seconds: The time that the target took to prepare, which is added to the wall time.

    Returns:
        The last output, its diagnostics, its assessment, and the peak memory in bytes when its sampling ended.
    """
    draw_count, spent_seconds = cell.draws, 0.0
    while True:
        output = sampler.draw_samples(draw_count)
        output = replace(output, wall_seconds=output.wall_seconds + setup_seconds)
        peak_memory_bytes = machine.get_peak_memory()
        diagnostics, assessment, is_final = assess_output(output)
        if cell.until_ess is None or is_final:
            return output, diagnostics, assessment, peak_memory_bytes

        # A sampler that reports no sampling time cannot resume either, so each attempt costs a whole fit.
        if output.sampling_seconds is None:
            spent_seconds += output.wall_seconds
            budgeted_draw_count = draw_count * (cell.budget - spent_seconds) / output.wall_seconds
        else:
            budgeted_draw_count = draw_count * (1 + (cell.budget - output.wall_seconds) / output.sampling_seconds)
        growth = np.clip(np.nan_to_num(cell.until_ess / diagnostics.ess_bulk.value), _MIN_GROWTH, _MAX_GROWTH)
        max_block_count = int(min(budgeted_draw_count, max_draw_count) / cell.draws)
        block_count = min(math.ceil(draw_count * growth / cell.draws), max_block_count)
        if block_count * cell.draws <= draw_count:
            limit = "memory" if draw_count + cell.draws > max_draw_count else f"budget of {cell.budget:g} s"
            reason = f"{assessment.reason}; the {limit} allows no more draws"
            return output, diagnostics, assessment._replace(reason=reason), peak_memory_bytes
        draw_count = block_count * cell.draws


def _select_kept_quantities(cell: Cell, target: Target) -> tuple[tuple[str, ...], list[str]]:
    """Return the quantities to keep, where none stands for all, and those that are too large and not reported."""
    shapes = _trace_reported_shapes(replace(target, reported=()))
    # No latent variable has more entries than this, even with a constraint, so none is omitted.
    max_latent_size = 4 * sum(leaf.size for leaf in jax.tree.leaves(target.centre))
    max_size = max(max_latent_size, MAX_DERIVED_VALUES // (cell.chains * cell.draws))
    omitted = [name for name, shape in shapes.items() if shape.size > max_size and name not in target.reported]
    kept = tuple(name for name in shapes if name not in omitted)
    return (kept, omitted) if kept and omitted else ((), [])


def _compute_max_draw_count(cell: Cell, target: Target) -> int:
    """Return the number of draws per chain that fits in memory. Raise a UsageError if `cell.draws` exceeds it."""
    leaves = jax.tree.leaves((target.centre, _trace_reported_shapes(target)))
    bytes_per_draw = _DRAW_COPY_COUNT * cell.chains * sum(leaf.size * leaf.dtype.itemsize for leaf in leaves)
    max_draw_count = machine.get_memory_bytes() // bytes_per_draw
    if cell.draws > max_draw_count:
        raise UsageError(
            f"draws must be <= {max_draw_count:,} for {cell.chains:,} chains to fit in memory, got {cell.draws:,}"
        )
    return max_draw_count


def _load_reference(cell: Cell, target: Target) -> reference.Reference | None:
    """Return the reference posterior in `cell.reference`, or else the model's default one, or None."""
    if cell.reference is None and target.reference is not None:
        # A built-in model's file has the quantities of every form, so this form may lack some of them.
        return reference.Reference.read(target.reference, _trace_reported_shapes(target), skip_unknown=True)
    path = cell.find_default_reference() if cell.reference is None else Path(cell.reference)
    if path is None:
        return None
    all_quantities = _trace_reported_shapes(replace(target, reported=()))
    reference_posterior = reference.Reference.read(path, all_quantities, target.reported)
    if reference_posterior is None and cell.reference is not None:
        raise UsageError(f"reference {path} contains none of the reported quantities")
    return reference_posterior


def _trace_reported_shapes(target: Target) -> dict[str, jax.ShapeDtypeStruct]:
    return jax.eval_shape(lambda u: target.constrain(u), target.centre)
