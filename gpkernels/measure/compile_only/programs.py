"""Lowering and compiling a workload's programs for a GPU that is described by a `GPUSpec` and need not be present."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import process_time
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.extend import core, source_info_util

from gpkernels import models, samplers
from gpkernels.errors import UsageError, get_first_line
from gpkernels.measure import labels
from gpkernels.measure.cell import Cell
from gpkernels.measure.compile_only import Counts, thunks
from gpkernels.measure.compile_only.cards import CARDS, format_target_config
from gpkernels.measure.timing import densities, routines
from gpkernels.measure.workloads import Core, Density
from gpkernels.samplers.stepwise import StepwiseSampler
from gpkernels.targets import user
from gpkernels.targets.flat import FlatTarget

_CALLBACK_PRIMITIVES = "pure_callback", "io_callback", "debug_callback", "debug_print"


def count_programs(workloads: Sequence[Core | Density | Cell], card: str) -> dict[str, Counts]:
    """Implement `compile_for_gpu` in this process, which must have the variables of `build_environment`."""
    counts = {}
    for workload in workloads:
        jax.clear_caches()
        compiler = _Compiler(card)
        if isinstance(workload, Core):
            function, arguments = routines.prepare_routine(workload)
            counts["routine"] = compiler.count_program(compiler.lower(jax.jit(function), *arguments))
            continue
        with user.convert_user_errors(workload.model):
            if isinstance(workload, Density):
                counts |= _count_density(workload, compiler)
            else:
                counts |= _count_sampler(workload, compiler)
    return counts


class _Compiler:
    """Lowers and compiles jitted functions for the GPU model `card`."""

    def __init__(self, card: str) -> None:
        jax.devices()  # registers the CUDA plugin
        config = format_target_config(CARDS[card])
        devices = topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices
        self._sharding = jax.NamedSharding(jax.sharding.Mesh(devices, ["gpu"]), jax.P())
        self._lowering_seconds: dict[jax.stages.Lowered, float] = {}

    def lower(self, jitted: Any, *arguments: Any) -> jax.stages.Lowered:
        start = process_time()
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._sharding), arguments)
        traced = jitted.trace(*shapes)
        if callback := next(_find_callbacks(traced.jaxpr.jaxpr), None):
            raise UsageError(f"host callback: {callback} makes the GPU wait for Python in every call")
        with _convert_compiler_errors():
            lowered = traced.lower()
        self._lowering_seconds[lowered] = process_time() - start
        return lowered

    def count_program(self, lowered: jax.stages.Lowered, sampler: StepwiseSampler | None = None) -> Counts:
        with tempfile.TemporaryDirectory(prefix="gpkernels-") as dump_directory:
            # Autotuning is off, because it runs candidate kernels on the device.
            options = {"xla_gpu_autotune_level": 0, "xla_dump_to": dump_directory}
            start = process_time()
            with _convert_compiler_errors():
                compiled = lowered.compile(options | (sampler.compiler_options if sampler else {}))
            seconds = process_time() - start + self._lowering_seconds[lowered]
            # If a pass changes the sequence, XLA writes it again, under a name that sorts later.
            sequence, metadata = (
                max(Path(dump_directory).glob(f"*.{name}*.txt")).read_text(encoding="utf-8")
                for name in ("thunk_sequence", "thunk_metadata")
            )
        hlo, memory = compiled.as_text() or "", compiled.memory_analysis()
        get_part = _get_sampler_part if sampler else labels.classify_path
        instruction_labels = labels.describe_instructions(hlo, lowered.as_text("hlo", debug_info=True), get_part)
        parts = {name: label[0] for name, label in instruction_labels.items() if label}
        fields = thunks.count_thunks(thunks.parse_thunks(sequence, metadata), hlo, parts, is_sampler=bool(sampler))
        assert memory is not None
        return Counts(**fields, temporary_bytes=memory.temp_size_in_bytes, compile_seconds=seconds)


def _count_density(density: Density, compiler: _Compiler) -> dict[str, Counts]:
    flat = FlatTarget(labels.add_site_scopes(densities.load_target(density)))
    function, points = densities.build_function(density, flat, np.stack([flat.centre] * density.chains))
    return {
        "gradient" if density.gradient else "density": compiler.count_program(compiler.lower(jax.jit(function), points))
    }


def _count_sampler(cell: Cell, compiler: _Compiler) -> dict[str, Counts]:
    # `pm.sample` cannot be lowered without running it. Its step is NumPyro's, on the density that PyMC translates.
    is_pymc = cell.sampler == "pymc"
    target = models.load(cell.model, cell.form, data=cell.data, dtype=cell.dtype, args=cell.args, native=is_pymc)
    starts = np.stack([FlatTarget(target).centre] * cell.chains)
    settings = cell.build_settings("vectorised", target.target_accept)
    sampler = samplers.get_sampler_class("numpyro" if is_pymc else cell.sampler)(
        labels.add_site_scopes(target), starts, settings
    )
    assert isinstance(sampler, StepwiseSampler)
    programs = sampler.lower_programs(compiler.lower)
    *warm_up, step, _ = (lowered for program, lowered in programs.items() if not program.skip_optimization)
    names = "step", "warm-up"  # NumPyro warms up with its step
    return {
        name: compiler.count_program(lowered, sampler) for name, lowered in zip(names, [step, *warm_up], strict=False)
    }


def _find_callbacks(jaxpr: core.Jaxpr) -> Iterator[str]:
    for equation in jaxpr.eqns:
        if equation.primitive.name in _CALLBACK_PRIMITIVES:
            yield f"{equation.primitive.name} at {Path(source_info_util.summarize(equation.source_info)).name}"
        for inner in core.jaxprs_in_params(equation.params):
            yield from _find_callbacks(inner)


def _get_sampler_part(path: str) -> str:
    return labels.classify_path(path) if "jit(flat_log_density)" in path else "sampler"


@contextmanager
def _convert_compiler_errors() -> Iterator[None]:
    try:
        yield
    except (NotImplementedError, jax.errors.JaxRuntimeError) as error:
        raise UsageError(f"does not compile for the GPU: {get_first_line(error)}") from error
