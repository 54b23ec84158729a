"""`gpkernels.sample_posterior`: a fit in the caller's process, in place of `pm.sample` or `MCMC.run`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpkernels import models, samplers
from gpkernels.errors import ConvergenceWarning
from gpkernels.measure import machine
from gpkernels.measure.cell import Cell
from gpkernels.targets.spec import File, ModelName

if TYPE_CHECKING:
    import xarray


_BLOCK_COUNT = 20  # updates of the progress bar


def sample_posterior(
    model: ModelName,
    *,
    args: Mapping[str, Any] | None = None,
    data: File | None = None,
    form: str = "auto",
    chains: int = Cell.chains,
    warmup: int = Cell.warmup,
    draws: int = Cell.draws,
    seed: int = Cell.seed,
    target_accept: float | None = None,
    max_tree_depth: int = Cell.max_tree_depth,
    dense_mass: bool = False,
    dtype: str = Cell.dtype,
    progress_bar: bool = True,
) -> xarray.DataTree:
    """Sample a model's posterior with NumPyro's NUTS in this process, by default in the automatic form.

    Args:
        model: A NumPyro model, a `pm.Model`, or anything else that `load` takes.
        args: The model's keyword arguments.
        data: A file whose columns or arrays fill the model's other parameters.
        form: "auto" whitens the model where that pays. "plain" samples it as written.
        chains: The number of chains, at least 2. They run in parallel if JAX has a CPU device for each, as after
            `numpyro.set_host_device_count`, and are vectorized on a GPU.
        warmup: The adaptation steps of each chain.
        draws: The draws of each chain.
        seed: The seed of the starting points and of the chains.
        target_accept: The target acceptance probability. The default is 0.8, or a built-in model's own.
        max_tree_depth: A draw takes fewer than 2 ** `max_tree_depth` gradients.
        dense_mass: Whether to adapt a dense mass matrix.
        dtype: "float64" or "float32". "float64" enables JAX's 64-bit mode for the whole process.
        progress_bar: Whether to show the progress, and the line that says what was whitened.

    Returns:
        An ArviZ DataTree with the groups `posterior`, `sample_stats` and `observed_data`. The posterior has the
        model's own latent and deterministic variables, with the dimensions (chain, draw, ...).

    Raises:
        UsageError: A setting is out of range, or the model or its data is invalid.

    Warns:
        ConvergenceWarning: The draws fail a check of R-hat, ESS or divergences.
    """
    cell = Cell(
        model,
        form,
        dtype=dtype,
        seed=seed,
        chains=chains,
        warmup=warmup,
        draws=draws,
        target_accept=target_accept,
        max_tree_depth=max_tree_depth,
        dense_mass=dense_mass,
    )
    from gpkernels.commands.fit import predictive, storage
    from gpkernels.measure.fit.sampling import assess_draws
    from gpkernels.samplers.chains import draw_starting_points
    from gpkernels.targets.user import convert_user_errors

    with _show_progress(draws, progress_bar) as (update_progress, print_line):
        target = models.load(model, form, data=data, dtype=dtype, args=args)
        if target.setup_note:
            print_line(f"gpkernels: {target.setup_note}")
        update_progress(description="Compiling")
        with convert_user_errors(model):
            starting_points = draw_starting_points(target, chains, seed)

        def start_warmup() -> nullcontext[None]:
            update_progress(description="Sampling" if completed else "Warming up")
            return nullcontext()

        block_size = next(size for size in range(-(-draws // _BLOCK_COUNT), draws + 1) if draws % size == 0)
        settings = cell.build_settings(_choose_chain_method(chains), target.target_accept)
        settings = replace(settings, draws=block_size, execution_context=start_warmup)
        sampler = samplers.get_sampler_class(cell.sampler)(replace(target, reported=()), starting_points, settings)
        completed = 0
        output = sampler.draw_samples(block_size)
        for completed in range(block_size, draws, block_size):
            update_progress(completed=completed)
            output = sampler.draw_samples(completed + block_size)
        update_progress(description="Checking convergence", completed=draws)
        _, assessment = assess_draws(cell, target, settings, output)
    if assessment.status != "ok":
        warnings.warn(f"the fit has not converged: {assessment.reason}", ConvergenceWarning, stacklevel=2)
    groups = predictive.build_data_groups(target.get_original(), output.draws)
    statistics = {"n_steps": output.steps, "diverging": output.diverging}
    tree = storage.build_tree(groups.arrays | {"sample_stats": statistics}, groups.dims, groups.coords)
    tree.attrs = {"status": assessment.status} | ({"form": target.setup_note} if target.setup_note else {})
    return tree


def _choose_chain_method(chains: int) -> str:
    import jax

    if jax.default_backend() != "cpu":
        return "vectorised"
    # Parallel chains need a spare thread, for the reason given in `measure.run.build_environment`.
    device_count = jax.local_device_count()
    return "parallel" if device_count >= chains and max(device_count, machine.get_cpu_count()) > chains else "in-turn"


@contextmanager
def _show_progress(total: int, is_shown: bool) -> Iterator[tuple[Callable[..., None], Callable[[str], None]]]:
    """Yield a function that updates the bar on stderr, and one that prints a line above it."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True, quiet=not is_shown, markup=False, highlight=False, soft_wrap=True)
    columns = *Progress.get_default_columns()[:3], TimeElapsedColumn()
    with Progress(*columns, console=console, redirect_stdout=False, refresh_per_second=2, disable=not is_shown) as bar:
        task = bar.add_task("Analyzing the model", total=total)
        yield lambda **fields: bar.update(task, **fields), console.print
