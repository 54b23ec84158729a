"""Real fits, each in a fresh process."""

import io
import json
import os
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

import gpkernels
from gpkernels import Cell, Record, samplers
from gpkernels._io.files import DATA_DIRECTORY
from gpkernels.measure import run


@pytest.mark.parametrize("sampler", samplers.SAMPLERS)
def test_sampler_matches_stan_reference(sampler):
    record = gpkernels.run(Cell("gp-regr", sampler=sampler, until_ess=400))
    assert (record.status, record.reference, record.wrapped) == ("ok", True, sampler == "pymc")
    assert record.ess_per_second == record.ess_bulk / record.wall_seconds
    assert record.gradients >= record.chains * record.draws
    if sampler == "pymc":
        assert record.warmup_seconds is record.sampling_seconds is None
        assert 0 < record.compile_seconds < record.wall_seconds
    else:
        assert record.compile_seconds + record.warmup_seconds + record.sampling_seconds <= record.wall_seconds
    assert Record.from_json(record.to_json()) == record


@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        ("multilevel", "numpyro"),
        pytest.param("coregional", "numpyro", marks=pytest.mark.exhaustive),
        ("bikes", "pymc"),
        ("gp-pois", "blackjax"),
    ],
)
def test_tuned_form_matches_reference(model, sampler):
    record, moments = run.measure_fit(Cell(model, sampler=sampler, until_ess=400), moments="always")
    assert (record.status, record.reference) == ("ok", True), record.reason
    if model in ("multilevel", "coregional"):
        means = pd.read_csv(io.StringIO(moments)).query("name == 'mean' and scale == 'linear'")["mean"].to_numpy()
        votes = pd.read_csv(DATA_DIRECTORY / "elections.csv").sort_values(["region", "state", "year"])
        assert (means - votes.dem / (votes.dem + votes.rep))[votes.year == 2004].abs().mean() < 0.022


def test_run_reports_missing_jacobian_as_wrong(tmp_path):
    def build_density_without_jacobian():
        import jax.numpy as jnp

        # For u = log(x) with x ~ Gamma(3, 1), the Jacobian would make the first term 3 * u.
        return (lambda u: 2 * u - jnp.exp(u)), 0.0

    (tmp_path / "gamma.csv").write_text("name,index,scale,mean,sd,mcse_mean,mcse_sd\nx,,linear,0.92278,0.62844,0,0\n")
    record = gpkernels.run(
        Cell(build_density_without_jacobian, reference=tmp_path / "gamma.csv", chain_method="vectorised", draws=2000)
    )
    assert (record.status, record.ess_per_second, record.chain_method) == ("wrong", None, "vectorised")


@pytest.mark.parametrize(
    ("model", "timeout", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), 300, "SIGKILL"),
        (lambda: time.sleep(600), 2, "timed out after 2 s"),
    ],
)
def test_run_reports_cause_of_crash_or_timeout(model, timeout, cause):
    record = gpkernels.run(Cell(model, timeout=timeout))
    assert (record.status, record.wall_seconds) == ("failed", None)
    assert cause in record.reason


def test_peak_memory_does_not_grow_with_iterations():
    """Without an extra thread in XLA's pool, each gradient of this model retains a third of a megabyte."""
    short, long = (
        gpkernels.run(Cell("bikes-exact", chains=2, warmup=warmup, draws=4, max_tree_depth=4)) for warmup in (4, 150)
    )
    assert long.peak_memory_bytes - short.peak_memory_bytes < 200e6


def test_choose_chain_method_falls_back_to_sequential_on_gpu():
    assert run.choose_chain_method(Cell("bikes", device="gpu", chain_method="parallel")) == "in-turn"
    assert run.choose_chain_method(Cell("bikes", chain_method="parallel")) == "parallel"


def test_record_round_trip_preserves_schema_1_fields():
    text = (Path(__file__).parents[1] / "expected" / "record-1.json").read_text().strip()
    assert json.loads(text).items() <= json.loads(Record.from_json(text).to_json()).items()
