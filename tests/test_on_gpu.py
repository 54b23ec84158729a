"""Tests that need a GPU. Each measurement runs in a fresh process, as it does for a user."""

import pytest

import gpkernels
from gpkernels import Cell, Core
from gpkernels.commands import profile
from gpkernels.measure import machine, process
from gpkernels.measure.workloads import ROUTINE_PEERS

pytestmark = pytest.mark.skipif(not machine.may_have_gpu(), reason="there is no GPU")


@pytest.mark.parametrize("method", ["library", "unrolled"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_routine_agrees_with_the_baseline(dtype, method):
    routines = [Core(name, 6, 50, 2, "gpu", dtype) for name in ROUTINE_PEERS]
    settings = process.build_worker_environment("gpu", dtype) | {"GPKERNELS_GPU_METHOD": method}
    results = process.call_in_subprocess(
        "gpkernels.measure.timing.timer:compare_each_with_peers", routines, ["jax"], settings=settings, timeout=600
    )
    assert [list(result) for result in results] == [["gpkernels", "jax"]] * len(ROUTINE_PEERS)  # a disagreement raises


def test_matmul_keeps_full_float32_precision():
    def compute_product():
        import jax.numpy as jnp

        from gpkernels.linalg.triangular import matmul

        a = jnp.zeros((256, 256), "float32").at[0, :2].set(jnp.array([1.1111111, 2.2222222]))
        return float(matmul(a, a.T)[0, 0])

    value = process.call_in_subprocess(
        "operator:call", compute_product, settings=process.build_worker_environment("gpu", "float32"), timeout=60
    )
    assert value == pytest.approx(6.17284, rel=1e-6)


def test_many_chains_match_the_reference():
    record = gpkernels.run(Cell("bikes", sampler="blackjax-chees", device="gpu", chains=256, draws=64))
    assert (record.status, record.reference, record.chain_method) == ("ok", True, "vectorised"), record.reason
    assert record.peak_device_memory_bytes > 0


def test_profile_attributes_the_gradient_to_its_parts(tmp_path):
    result = profile.run_profile(Cell("gp-regr", device="gpu", warmup=50, draws=50), tmp_path / "trace.json.gz", [4])
    assert result.parts["cholesky"] > 0
    assert result.record.chain_method == "vectorised"


def test_describe_reports_the_gpu_that_jax_uses():
    def get_device_kind():
        import jax

        return jax.devices()[0].device_kind

    kind = process.call_in_subprocess(
        "operator:call", get_device_kind, settings=process.build_worker_environment("gpu", "float32"), timeout=60
    )
    assert machine.describe()["gpu"] == kind
