"""Compiling and timing routines and log densities."""

import jax.numpy as jnp
import numpy as np
import pytest

import gpkernels
from gpkernels import kernels, linalg
from gpkernels.measure.timing import routines, timer
from gpkernels.measure.workloads import ROUTINE_PEERS


@pytest.mark.parametrize("name", ROUTINE_PEERS)
def test_compare_with_peers_times_every_peer_of_routine(name):
    result = timer.compare_with_peers(gpkernels.Core(name, size=9, width=2))
    assert list(result) == ["gpkernels", *ROUTINE_PEERS[name]]
    assert all(len(entry["seconds"]) >= 7 for entry in result.values())


def test_compare_with_peers_rejects_different_result(monkeypatch):
    monkeypatch.setattr(
        routines,
        "compute_baseline_gram",
        lambda lengthscale, variance, x: variance * jnp.eye(len(x)) / lengthscale.sum(),
    )
    with pytest.raises(ArithmeticError, match="jax's result differs"):
        timer.compare_with_peers(gpkernels.Core("gram", 9), ["jax"])


def test_compiled_call_blocks_until_result_is_ready():
    assert timer.Compiled.from_function(lambda x: x @ x @ x, np.ones((1200, 1200)))().is_ready()


def test_compiled_rejects_new_shape_instead_of_recompiling():
    compiled = gpkernels.compiled(gpkernels.Density("gp-regr", chains=3))
    assert compiled()[1].shape == (3, 3)
    with pytest.raises(TypeError):
        compiled.executable(np.int32(1), np.ones((2, 3)))


def test_compiled_density_uses_finite_points():
    compiled = gpkernels.compiled(gpkernels.Density(lambda: ((lambda x: jnp.sqrt(-1 - x)), 0.0), chains=2))
    assert all(np.isfinite(array).all() for array in compiled())


def test_compiled_rejects_non_finite_result():
    x = np.linspace(0, 10, 1000, dtype="float32")
    with pytest.raises(FloatingPointError, match="more jitter, or float64"):
        timer.Compiled.from_function(lambda x: linalg.cholesky(kernels.ExpQuad()(x)), x)
