"""The GPU code, checked without a GPU: lowering for CUDA, and running the GPU methods on the CPU."""

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

import gpkernels
from gpkernels import Cell, linalg, models, samplers
from gpkernels._numerics import primitive
from gpkernels.linalg import batch_last
from gpkernels.measure import machine
from gpkernels.measure.timing import routines
from gpkernels.measure.workloads import ROUTINE_PEERS
from gpkernels.targets.flat import FlatTarget


def assert_lowers_for_cuda(function, *arguments):
    """Assert that `function` lowers for CUDA with no host callback and no reduced-precision matrix product."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert "callback" not in text
    assert [line for line in text.splitlines() if "dot_general" in line and "HIGHEST" not in line] == []


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize("batch", [1, 50])
@pytest.mark.parametrize("name", ROUTINE_PEERS)
def test_routine_lowers_with_full_precision_by_default(float32, name, batch):
    function, arguments = routines.prepare_routine(gpkernels.Core(name, 9, batch, 2, dtype="float32"))
    assert_lowers_for_cuda(function, *arguments)


@pytest.fixture
def gpu_worker_precision(float32, monkeypatch):
    monkeypatch.setattr(machine, "may_have_gpu", lambda: True)
    precision = gpkernels.measure.process.build_worker_environment("gpu", "float32")["JAX_DEFAULT_MATMUL_PRECISION"]
    with jax.default_matmul_precision(precision):
        yield


@pytest.mark.parametrize("form", ["tuned", "plain"])
@pytest.mark.parametrize("name", models.MODELS)
def test_density_lowers_for_cuda(gpu_worker_precision, name, form):
    flat = FlatTarget(gpkernels.load(name, form, dtype="float32"))
    assert_lowers_for_cuda(jax.vmap(jax.value_and_grad(flat.log_density)), np.stack([flat.centre] * 4))


@pytest.mark.parametrize("name", [name for name in samplers.SAMPLERS if name != "pymc"])  # its step is NumPyro's
def test_sampler_lowers_for_cuda(gpu_worker_precision, name):
    def lower(jitted, *arguments):
        assert_lowers_for_cuda(jitted, *arguments)
        return jitted.lower(*arguments)

    settings = Cell("gp-regr", warmup=50, draws=5).build_settings("vectorised", 0.8)
    sampler = samplers.get_sampler_class(name)(
        gpkernels.load("gp-regr", dtype="float32"), np.zeros((4, 3), "float32"), settings
    )
    *_, constrain = sampler.lower_programs(lower).values()
    assert constrain.out_info["rho"].shape == (4, 5)


@pytest.fixture(params=["library", "unrolled"])
def gpu_method(request, monkeypatch):
    monkeypatch.setenv("GPKERNELS_GPU_METHOD", request.param)


@pytest.fixture
def gpu_methods_on_cpu(gpu_method, monkeypatch):
    """Make the CPU backend use the methods that are selected for a GPU."""
    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *operands, cpu, default: default(*operands))
    mlir.register_lowering(primitive._primitive, primitive.build_lowering("gpu"), platform="cpu")
    yield
    mlir.register_lowering(primitive._primitive, primitive.build_lowering("cpu"), platform="cpu")
    jax.clear_caches()


@pytest.mark.parametrize("name", ROUTINE_PEERS)
def test_gpu_methods_agree_with_the_baseline(gpu_methods_on_cpu, name):
    size = 70 if name == "gram" else 9
    ours, baseline = (
        routines.prepare_routine(gpkernels.Core(name, size, 5, 2, implementation=implementation))
        for implementation in ("gpkernels", "jax")
    )
    assert "while" not in jax.jit(ours[0]).lower(*ours[1]).as_text()
    results = (jax.jit(function)(*arguments) for function, arguments in (ours, baseline))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-9), *results)


@pytest.mark.parametrize("name", ["multilevel", "bikes-hourly"])
def test_gpu_methods_agree_with_cpu_methods_on_densities(request, gpu_method, name):
    def evaluate_density():
        target = gpkernels.load(name)
        return jax.jit(jax.value_and_grad(target.log_density))(target.init(jax.random.key(0), 0.5))

    expected = evaluate_density()
    request.getfixturevalue("gpu_methods_on_cpu")
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-7), evaluate_density(), expected)


@pytest.mark.parametrize(
    ("method", "batch", "calls_library"),
    [("auto", 200, True), ("auto", 100_000, False), ("library", 100_000, True), ("unrolled", 4, False)],
)
def test_gpu_method_depends_on_the_batch(monkeypatch, method, batch, calls_library):
    monkeypatch.setenv("GPKERNELS_GPU_METHOD", method)
    jax.clear_caches()
    matrices = jax.ShapeDtypeStruct((batch, 11, 11), float)
    text = jax.jit(jax.vmap(linalg.cholesky)).trace(matrices).lower(lowering_platforms=("cuda",)).as_text()
    assert ("potrf" in text or "stablehlo.cholesky" in text) == calls_library


def test_unknown_gpu_method_is_rejected(monkeypatch):
    monkeypatch.setenv("GPKERNELS_GPU_METHOD", "fast")
    with pytest.raises(ValueError, match="GPKERNELS_GPU_METHOD 'fast': choose from auto, library, unrolled"):
        batch_last.get_gpu_method()


@pytest.mark.parametrize(
    "cell",
    [
        Cell("bikes", sampler="blackjax-chees", chains=72, warmup=200, draws=60),
        pytest.param(Cell("gp-pois", sampler="blackjax-laps", chains=256, draws=32), marks=pytest.mark.exhaustive),
    ],
    ids=lambda cell: cell.sampler,
)
def test_many_short_chains_match_the_reference(cell):
    record = gpkernels.run(cell)
    assert (record.status, record.reference) == ("ok", True), record.reason
    assert (record.chain_method, record.superchains) == ("vectorised", 8)
