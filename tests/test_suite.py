"""The asv suites in benchmarks/, and `gpkernels.suite`, which they call."""

import importlib
import json
import math
import re
from pathlib import Path

import pytest
from asv.config import Config
from asv_runner.discovery import disc_benchmarks

from gpkernels import Record, models, samplers, suite
from gpkernels.analysis.metrics import FIT_METRICS
from gpkernels.measure.workloads import ROUTINE_PEERS

ROOT = Path(__file__).parents[1]


@pytest.fixture
def import_suite(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def test_suite_parameters_match_the_registries(import_suite):
    assert import_suite("fits").Fits.params[:3] == (list(models.MODELS), list(models.FORMS), list(samplers.SAMPLERS))
    assert import_suite("densities").Densities.params[0] == list(models.MODELS)
    native_pymc_models = [name for name in models.MODELS if models.has_native_pymc_form(name)]
    assert native_pymc_models == import_suite("densities").NATIVE_PYMC_MODELS
    assert {*import_suite("cores").Batched.params[0], *import_suite("cores").Dense.params[0]} == set(ROUTINE_PEERS)
    assert {entry["name"] for entry in import_suite("anchored").GATE_CONFIG["core"].values()} == set(ROUTINE_PEERS)
    assert {case.split()[0] for case in import_suite("peers").Peers.params[0]} == set(ROUTINE_PEERS)


def test_fit_series_match_the_metrics_table(import_suite, monkeypatch):
    monkeypatch.setattr(suite, "speed", lambda _, attribute, converged: (attribute, converged))
    fits = import_suite("fits").Fits()
    fits.record = Record.from_cell(suite.Cell("bikes"), status="ok")
    methods = {name.removeprefix("track_"): getattr(fits, name) for name in dir(fits) if name.startswith("track_")}
    del methods["not_ok"]  # derived from the status, not from an attribute
    assert {name: (method.unit, *method()) for name, method in methods.items()} == {
        metric.name: (metric.unit, metric.attribute, metric.needs_convergence) for metric in FIT_METRICS
    }


def test_suites_keep_their_stored_names_axes_and_versions(import_suite):
    discovered = {
        benchmark.name: [benchmark.version, benchmark.unit, benchmark.param_names]
        for benchmark in disc_benchmarks(str(ROOT / "benchmarks"))
    }
    assert json.loads((ROOT / "tests" / "expected" / "benchmarks.json").read_text()).items() <= discovered.items()
    (excluded_pattern,) = Config.load(ROOT / "asv.conf.json").regressions_first_commits
    assert {discovered[name][1] for name in discovered if re.match(excluded_pattern, name)} == {
        "ESS/s",
        "peer's time over ours",
    }


@pytest.fixture
def measured_cells(monkeypatch, tmp_path):
    """The configurations that were measured. As under asv, the cache is the working directory."""
    cells = []

    def run(cell):
        cells.append(cell)
        return Record.from_cell(cell, status="ok", wall_seconds=float(len(cells)))

    monkeypatch.setattr(suite, "run", run)
    monkeypatch.setenv("ASV_CONF_DIR", str(tmp_path))
    monkeypatch.setenv("ASV_COMMIT", "abc")
    monkeypatch.chdir(tmp_path)
    return cells


def start_new_round(monkeypatch):
    Path("next").mkdir()
    monkeypatch.chdir("next")


def test_fit_is_measured_once_per_round(measured_cells, monkeypatch):
    cell = "bikes", "tuned", "numpyro", "cpu", "float64"
    assert [suite.fit(*cell).wall_seconds for _ in range(3)] == [1, 1, 1]
    start_new_round(monkeypatch)
    assert suite.fit(*cell).wall_seconds == 2


def test_fit_returns_stored_full_tier_records_in_a_default_run(measured_cells, monkeypatch):
    cell = "bikes", "plain", "numpyro", "cpu", "float64"
    with pytest.raises(NotImplementedError, match="full tier"):
        suite.fit(*cell, full=True)
    monkeypatch.setenv(suite.FULL_TIER_VARIABLE, "1")
    measured = suite.fit(*cell, full=True)
    monkeypatch.delenv(suite.FULL_TIER_VARIABLE)
    start_new_round(monkeypatch)
    assert (suite.fit(*cell, full=True), len(measured_cells)) == (measured, 1)
    monkeypatch.setenv("ASV_COMMIT", "def")
    with pytest.raises(NotImplementedError):
        suite.fit(*cell, full=True)


def test_fit_skips_a_model_that_the_commit_lacks(measured_cells):
    with pytest.raises(NotImplementedError, match="no newer-model"):
        suite.fit("newer-model", "tuned", "numpyro", "cpu", "float64")


@pytest.mark.parametrize("status", ["ok", "unconverged", "wrong", "failed"])
def test_fit_series_store_only_metrics_valid_for_the_status(import_suite, status):
    fits = import_suite("fits").Fits()
    fields = {
        "wall_seconds": 2.0,
        "ess_bulk": 100.0,
        "gradients": 800,
        "ess_per_second": 50.0 if status == "ok" else None,
    }
    fits.record = Record.from_cell(suite.Cell("bikes"), status=status, reason="the reason", **fields)
    assert fits.track_not_ok() == (status != "ok")
    ess_metrics = fits.track_ess_per_second, fits.track_seconds_per_1000_ess, fits.track_gradients_per_ess
    if status == "ok":
        assert [metric() for metric in ess_metrics] == [50, 20, 8]
    elif status == "unconverged":
        assert all(math.isnan(metric()) for metric in ess_metrics)
        assert fits.track_wall_time() == 2
    else:
        for metric in *ess_metrics, fits.track_wall_time:
            with pytest.raises(RuntimeError, match=f"{status}: the reason"):
                metric()


def test_fit_series_is_nan_at_a_commit_older_than_its_metric(import_suite):
    fits = import_suite("fits").Fits()
    fits.record = object()
    assert math.isnan(fits.track_wall_time())
