"""End-to-end fits of small models that are edge cases for the status or the record."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import gpkernels
from gpkernels import Cell
from gpkernels.measure.fit import sampling

DATA_MODEL = """
from pathlib import Path

def model(data):
    mean = float(Path(data).read_text())
    return (lambda x: -((x - mean) ** 2) / 2), mean
"""


@pytest.mark.parametrize("sampler", ["numpyro", "pymc"])
def test_run_names_immobile_parameter_even_if_unreported(sampler):
    def model():
        return (lambda p: -((p["t0"] - 1.7e9) ** 2) / 2 - p["x"] ** 2 / 2), {"t0": 1.7e9, "x": 0.0}

    record = gpkernels.run(Cell(model, sampler=sampler, dtype="float32", report=["x"]))
    assert (record.status, record.reason) == ("unconverged", "t0 cannot move")


def test_run_names_immobile_parameter_of_native_pymc_model():
    def model():
        import pymc as pm

        with pm.Model() as model:
            pm.Dirichlet("a", np.ones(3))
            pm.Normal("t", np.array([0, 2.0**30]), 1, initval=np.array([0, 2.0**30], "float32"))
        return model

    record = gpkernels.run(Cell(model, sampler="pymc", dtype="float32", report=["a"]))
    assert (record.status, record.reason, record.wrapped) == ("unconverged", "t[1] cannot move", False)


def test_run_excludes_and_names_scalar_that_is_always_nan():
    def model():
        y, mu = np.array([1.0, np.nan, 2.0]), numpyro.sample("mu", dist.Normal())
        numpyro.sample("y", dist.Normal(mu, 1), obs=y[~np.isnan(y)])
        numpyro.deterministic("residual", y - mu)

    record = gpkernels.run(Cell(model))
    assert (record.status, record.notes) == ("ok", ["NaN in every draw, so excluded: residual[1]"])


def test_run_names_coordinates_without_density():
    def model():
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", 3):
            numpyro.sample("y", dist.Normal(mu, 1), obs=np.ones(3), obs_mask=np.array([True, False, True]))

    record = gpkernels.run(Cell(model, warmup=200, draws=200, until_ess=400))
    assert record.reason == "the model gives no density to y_unobserved[0], y_unobserved[2]"
    assert (record.status, record.draws) == ("unconverged", 200)


def test_run_notes_model_without_observations():
    def model(y=None):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1), obs=y)

    assert gpkernels.run(Cell(model)).notes == ["nothing is observed, so these are draws of the prior"]


def test_saved_reference_is_keyed_by_data_content(cli, tmp_path):
    (tmp_path / "m.py").write_text(DATA_MODEL)
    paths = [tmp_path / name for name in ("a/d.csv", "b/d.csv", "a/copy.csv")]
    for path, mean in zip(paths, ["0", "50", "0"], strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text(mean)
    cli("bench", "m.py:model", "--sampler", "numpyro", "--data", "a/d.csv", "--save-reference", cwd=tmp_path)
    first, other, copy = (Cell(f"{tmp_path}/m.py:model", data=path) for path in paths)
    record = gpkernels.run(other)
    assert (record.status, record.reference) == ("ok", False)
    assert copy.find_default_reference() == first.default_reference_path

    legacy_path = first.default_reference_path.rename(tmp_path / "m.model.data=d.csv.reference.csv")
    assert first.find_default_reference() == legacy_path


@pytest.mark.parametrize("sampler", ["numpyro", "pymc"])
def test_run_sets_blas_threads_regardless_of_caller_environment(monkeypatch, sampler):
    def model():
        import os

        import threadpoolctl

        def log_density(x):
            assert "MALLOC_TRIM_THRESHOLD_" not in os.environ
            pools = threadpoolctl.threadpool_info()
            assert {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"} == {expected}
            return -(x**2) / 2

        return log_density, 0.0

    expected = gpkernels.measure.machine.get_cpu_count()
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    record = gpkernels.run(Cell(model, sampler=sampler, chain_method="in-turn", warmup=20, draws=20))
    assert record.blas_threads == expected, record.reason


def test_large_deterministic_is_omitted_unless_it_is_reported():
    def model():
        numpyro.deterministic("rows", numpyro.sample("x", dist.Normal()) * np.ones(20_000))

    target = gpkernels.load(model)
    assert sampling._select_kept_quantities(Cell(model), target) == (("x",), ["rows"])
    assert sampling._select_kept_quantities(Cell(model, draws=500), target) == ((), [])
    assert sampling._select_kept_quantities(Cell(model), target.select_reported(["rows"])) == ((), [])
