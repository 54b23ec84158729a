# /// script
# requires-python = "==3.14.*"  # nutpie has no build for 3.15
# dependencies = ["nutpie", "pymc", "numba>=0.68", "numpyro", "equinox", "cloudpickle"]
# ///
"""Fit a native PyMC model with nutpie, with the settings and diagnostics of `gpkernels bench`. See docs/speed.md.

Usage: nutpie_peer.py MODEL [diag|low_rank]
"""

import json
import os
import sys
from tempfile import TemporaryDirectory
from time import perf_counter


def measure_nutpie(model_name: str, adaptation: str) -> dict[str, object]:
    """Fit the PyMC model `model_name` with the mass matrix `adaptation`, and return its timings and diagnostics."""
    import nutpie

    from gpkernels import Cell, models
    from gpkernels.measure.fit.diagnostics import Diagnostics

    target = models.load(model_name, "plain", native=True)
    start = perf_counter()
    compiled = nutpie.compile_pymc_model(target.model, var_names=target.reported or None)
    compile_seconds = perf_counter() - start
    trace = nutpie.sample(
        compiled,
        chains=Cell.chains,
        tune=Cell.warmup,
        draws=Cell.draws,
        seed=Cell.seed,
        target_accept=target.target_accept,
        maxdepth=Cell.max_tree_depth,
        adaptation=adaptation,
        cores=len(os.sched_getaffinity(0)),
        save_warmup=False,
        progress_bar=False,
    )
    wall_seconds = perf_counter() - start
    quantities = target.reported or [variable.name for variable in target.model.unobserved_RVs]
    diagnostics = Diagnostics.from_draws({name: trace.posterior[name].to_numpy() for name in quantities})
    return {
        "model": model_name,
        "nutpie": nutpie.__version__,
        "adaptation": adaptation,
        "wall_seconds": wall_seconds,
        "compile_seconds": compile_seconds,
        "gradients": int(trace.sample_stats["n_steps"].sum()),
        "divergences": int(trace.sample_stats["diverging"].sum()),
        "ess_bulk": diagnostics.ess_bulk.value,
        "rhat": diagnostics.rhat.value,
    }


if __name__ == "__main__":
    with TemporaryDirectory() as cache_directory:  # empty, since every sampler is measured without a compilation cache
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={cache_directory}"
        print(json.dumps(measure_nutpie(sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "diag")))
