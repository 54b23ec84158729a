"""Time a gradient of vectorized NUTS in gpkernels' NumPyro driver and in NumPyro's own MCMC, excluding compilation.

    python tools/vectorised_numpyro.py [DRAWS ...]

The target is a 300-dimensional Gaussian, whose gradient is so cheap that any overhead of the driver shows.
"""

import statistics
import sys
import time

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import gpkernels
from gpkernels import samplers
from gpkernels.samplers.compiles import watch_compiles

DIMENSION, CHAIN_COUNT, WARMUP, REPEAT_COUNT = 300, 4, 500, 5
TARGET = gpkernels.load(lambda: (lambda x: -0.5 * (x**2).sum(), np.zeros(DIMENSION)))
STARTS = np.random.default_rng(0).uniform(-2, 2, (CHAIN_COUNT, DIMENSION))


def time_driver(draws: int, seed: int) -> float:
    """Return the seconds per gradient of gpkernels' `numpyro` sampler."""
    settings = gpkernels.Cell("bikes", seed=seed, warmup=WARMUP, draws=draws).build_settings("vectorised", 0.8)
    fit = samplers.get_sampler_class("numpyro")(TARGET, STARTS, settings).draw_samples(draws)
    return (fit.sampling_seconds or 0) / fit.steps.sum()


def time_baseline(draws: int, seed: int) -> float:
    """Return the seconds per gradient of `numpyro.infer.MCMC`."""
    kernel = NUTS(potential_fn=lambda x: -TARGET.log_density(x))
    options = {"num_chains": CHAIN_COUNT, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(kernel, num_warmup=WARMUP, num_samples=draws, **options)
    mcmc.warmup(jax.random.key(seed), init_params=STARTS, extra_fields=["num_steps"])
    jax.block_until_ready(mcmc.post_warmup_state)
    with watch_compiles(lambda _: None) as compiles:
        start = time.time()
        mcmc.run(mcmc.post_warmup_state.rng_key, extra_fields=["num_steps"])
        jax.block_until_ready(mcmc.last_state)
        seconds = time.time() - start - compiles.seconds
    return seconds / int(mcmc.get_extra_fields()["num_steps"].sum())


if __name__ == "__main__":
    for draws in map(int, sys.argv[1:] or [500, 5000]):
        pairs = [(time_driver(draws, seed), time_baseline(draws, seed)) for seed in range(REPEAT_COUNT)]
        ours, baseline = (1e6 * statistics.median(times) for times in zip(*pairs, strict=True))
        ratio = statistics.median(driver_time / baseline_time for driver_time, baseline_time in pairs)
        print(f"{draws:,} draws: {ours:.2f} µs per gradient against {baseline:.2f}, a median ratio of {ratio:.2f}")
