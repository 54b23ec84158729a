"""`fit`, `read_fit` and `predict`, and the values that the plots show."""

import json
import shutil
from functools import partial
from pathlib import Path

import arviz
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import gpkernels
from gpkernels import Cell, UsageError
from gpkernels._io.files import DATA_DIRECTORY
from gpkernels.commands.fit import bikes_plots, elections, overview, predictive, storage
from gpkernels.commands.fit.directory import replace_fit
from gpkernels.commands.fit.replay import choose_draw_step
from gpkernels.models.bikes import varying_slopes
from gpkernels.output import pages

GROUPS = {"posterior", "sample_stats", "prior", "prior_predictive", "posterior_predictive", "observed_data"}
GROUPS |= {"log_likelihood"}
SHORT_RUN = {"chains": 2, "warmup": 150, "draws": 150}


def test_fit_saves_election_effects_and_held_out_score(tmp_path):
    votes = pd.read_csv(DATA_DIRECTORY / "elections.csv").query("region in ('Southwest', 'New England')")
    votes.to_csv(tmp_path / "votes.csv", index=False)
    gpkernels.fit(Cell("coregional", data=tmp_path / "votes.csv", report=["nu"], **SHORT_RUN), tmp_path / "out")
    tree = arviz.from_netcdf(tmp_path / "out" / "fit.nc")
    assert tree.children.keys() >= GROUPS
    posterior, region_of_state = tree.posterior, tree.constant_data.region_of_state
    total = posterior.mu + posterior.region_effect.sel(region=region_of_state) + posterior.state_effect
    np.testing.assert_allclose(expit(total.transpose(*posterior["mean"].dims)), posterior["mean"], rtol=1e-12)

    actual = votes.query("year == 2004").set_index("state").eval("dem / (dem + rep)")
    draws = tree.posterior_predictive.y.sel(year=2004).to_series().unstack("state")
    inside = actual.ge(draws.quantile(0.05)) & actual.le(draws.quantile(0.95))
    assert elections.score_held_out_year(tree) == pytest.approx(((draws.mean() - actual).abs().mean(), inside.mean()))
    assert tree.observed_data.y.sel(year=2004).isnull().all()
    assert (tmp_path / "out" / "correlations-between-states.png").exists()

    fitted = votes.query("year != 2004").sort_values(["region", "state", "year"])
    fitted.to_csv(tmp_path / "rows.csv")
    mean = gpkernels.predict(tmp_path / "out", tmp_path / "rows.csv")["mean"]
    np.testing.assert_allclose(mean, posterior["mean"].drop_sel(year=2004).stack(row=["state", "year"]), rtol=1e-9)
    a, b = (mean * posterior.nu).values, ((1 - mean) * posterior.nu).values
    expected = stats.beta.logpdf(fitted.eval("dem / (dem + rep)"), a, b)
    np.testing.assert_allclose(tree.log_likelihood.y, expected, atol=1e-6)


def test_predict_reproduces_fitted_mean(tmp_path):
    gpkernels.fit(Cell("bikes", report=["sigma"], **SHORT_RUN), tmp_path)
    assert "HSGP approximation" in (tmp_path / "index.html").read_text()
    tree, days = arviz.from_netcdf(tmp_path / "fit.nc"), pd.read_csv(DATA_DIRECTORY / "bike_day.csv")
    assert tree.children.keys() >= GROUPS
    days[::-7].drop(columns="cnt").to_csv(tmp_path / "some.csv", sep=";", decimal=",")
    predicted = gpkernels.predict(tmp_path, tmp_path / "some.csv")["mean"]
    np.testing.assert_allclose(predicted, days.cnt.max() * tree.posterior["mean"][..., ::-7], atol=1e-7)
    days[:1].assign(dteday="2014-01-01").to_csv(tmp_path / "late.csv")
    with pytest.raises(UsageError, match="boundary"):
        gpkernels.predict(tmp_path, tmp_path / "late.csv")


def test_build_groups_thins_log_likelihood_and_labels_its_draws(monkeypatch):
    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=np.arange(5.0))
        numpyro.factor("penalty", -1.0)

    monkeypatch.setattr(predictive, "choose_draw_step", partial(choose_draw_step, max_value_count=45))
    mu = np.random.default_rng(0).normal(size=(2, 10))
    groups = predictive.build_groups(Cell(model), gpkernels.load(model), {"mu": mu})
    tree = storage.build_tree(groups.arrays, groups.dims, groups.coords, groups.draw_steps)
    assert tree["log_likelihood"].draw.values.tolist() == [0, 3, 6, 9]
    np.testing.assert_allclose(tree["log_likelihood"].y, stats.norm.logpdf(np.arange(5), mu[:, ::3, None]))
    assert tree["posterior_predictive"].y.shape == (2, 4, 5)
    assert "The log likelihood covers the observed variables, and no factor." in groups.notes


def test_predict_reads_schema_1():
    stored = Path(__file__).parents[2] / "expected" / "bikes-1.nc"
    predicted = gpkernels.predict(stored, DATA_DIRECTORY / "bike_day.csv")["mean"]
    np.testing.assert_allclose(predicted, 8714 * arviz.from_netcdf(stored).posterior["mean"], atol=1e-7)


def test_solve_inverse_gamma_reproduces_model_priors():
    solved = [bikes_plots.solve_inverse_gamma(*interval) for interval in bikes_plots.PRIOR_INTERVALS.values()]
    np.testing.assert_allclose(solved, [varying_slopes.LS_TREND_PRIOR, varying_slopes.LS_SLOPE_PRIOR], rtol=1e-5)


@pytest.mark.parametrize(
    ("function_name", "groups"),
    [("in_numpyro", GROUPS), ("in_pymc", GROUPS), ("in_jax", {"posterior", "sample_stats"})],
)
def test_fit_saves_available_groups_of_user_model_and_rejects_overwrite(cli, tmp_path, function_name, groups):
    working_directory = shutil.copytree(Path(__file__).parents[2] / "own_models", tmp_path / "work")
    result = cli("fit", f"trial.py:{function_name}", "--out", "out", "--json", cwd=working_directory)
    assert result.returncode == 0, result.stderr
    tree = arviz.from_netcdf(working_directory / "out" / "fit.nc")
    assert set(tree.children) == groups
    assert json.loads(tree.attrs["record"]) == json.loads(result.stdout)
    summary = pd.read_csv(working_directory / "out" / "summary.csv", index_col="quantity")
    assert summary.loc["mu", "mean"] == pytest.approx(10 / 10.25, abs=0.05)
    if "prior" in groups:
        assert float(tree.prior.mu.std()) == pytest.approx(2, abs=0.3)
        assert float(tree.posterior_predictive.y.var()) == pytest.approx(1 + 1 / 10.25, abs=0.05)
    assert "--overwrite" in cli("fit", f"trial.py:{function_name}", "--out", "out", cwd=working_directory).stderr


SPECIAL_NAMES = ["trend/level", "a[0]", "chain", "~b", " x ", "e\u0301", "-$y$", "rows", "n" * 300]


def test_fit_round_trips_special_variable_names(tmp_path):
    def model():
        for index, name in enumerate(SPECIAL_NAMES):
            numpyro.sample(name, dist.Normal(100 * index, 1))
        with numpyro.plate("rows/all", 2):
            numpyro.sample("y/seen", dist.Normal(numpyro.sample("a", dist.Normal(-50, 1)), 1e3), obs=np.zeros(2))

    record = gpkernels.fit(Cell(model, **SHORT_RUN), tmp_path)
    assert record.status != "failed", record.reason
    expected = {name: 100 * index for index, name in enumerate(SPECIAL_NAMES)} | {"a": -50}
    means = {name: float(values.mean()) for name, values in gpkernels.read_fit(tmp_path).items()}
    assert means == pytest.approx(expected, abs=0.5)
    assert gpkernels.read_fit(tmp_path, "posterior_predictive")["y/seen"].shape == (2, 150, 2)
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert sorted(summary.query("quantity == 'a[0]'")["mean"].round(-1)) == [-50, 100]
    assert (tmp_path / "traces.png").exists()


@pytest.mark.parametrize(
    "labels",
    [
        [("a", 1), ("b", 2)],
        [1, "x"],
        list(pd.period_range("2020", periods=2)),
        list(pd.date_range("2020", periods=2, tz="CET")),
    ],
)
def test_write_tree_stores_unsupported_labels_as_strings(tmp_path, labels):
    tree = storage.build_tree({"posterior": {"x": np.ones((2, 3, 2, 2))}}, {"x": ["a/b", "a/b"]}, {"a/b": labels})
    storage.write_tree(tree, tmp_path / "fit.nc")
    x = gpkernels.read_fit(tmp_path)["x"]
    assert x[x.dims[2]].values.tolist() == list(map(str, labels))


def test_trace_plot_titles_match_variables():
    rng = np.random.default_rng(1)
    draws = {"a[0]": rng.normal(100, 1, (2, 100)), "b": rng.normal([0, 10], 1, (2, 100, 2))}
    variables = storage.get_variables(storage.build_tree({"posterior": draws}, {}, {})["posterior"])
    with pages.use_plot_style():
        traces = next(overview.build_chain_sections(variables, overview.build_summary(variables))).figure
    trace_means = {axes.get_title(): round(axes.lines[0].get_ydata().mean()) for axes in traces.axes if axes.lines}
    assert trace_means == {"a[0]": 100, "b[0]": 0, "b[1]": 10}


def write_fit(directory, version, names=("fit.nc", "summary.csv", "index.html"), interrupt=False):
    with replace_fit(directory, overwrite=True) as staging:
        for name in names:
            (staging / name).write_text(f'{version}<section id="traces">')
        if interrupt:
            raise KeyboardInterrupt


def read_versions(directory):
    return {path.name: path.read_text()[:3] for path in directory.glob("[!.]*")}


def test_replace_fit_keeps_old_fit_when_interrupted(tmp_path):
    write_fit(tmp_path, "old")
    with pytest.raises(KeyboardInterrupt):
        write_fit(tmp_path, "new", ["fit.nc"], interrupt=True)
    assert read_versions(tmp_path) == dict.fromkeys(["fit.nc", "summary.csv", "index.html"], "old")


def test_replace_fit_removes_obsolete_files_and_keeps_user_files(tmp_path):
    write_fit(tmp_path, "old", ["fit.nc", "index.html", "traces.png", "mine.png"])
    write_fit(tmp_path, "new", ["fit.nc"])
    assert read_versions(tmp_path) == {"fit.nc": "new", "mine.png": "old"}


def test_fit_rejects_locked_directory(tmp_path):
    with replace_fit(tmp_path, overwrite=True), pytest.raises(UsageError, match="another fit is writing"):
        gpkernels.fit(Cell("gp-regr"), tmp_path, overwrite=True)


def test_fit_ignores_stale_staging_directory_and_keeps_draws_after_failure(tmp_path):
    def model():
        from gpkernels.measure.fit.diagnostics import Diagnostics

        Diagnostics.from_draws = None
        return (lambda x: -(x**2) / 2), 0.0

    (tmp_path / ".draft-x81kq").mkdir()
    record = gpkernels.fit(Cell(model, **SHORT_RUN), tmp_path)
    assert (record.status, "the draws are in" in record.reason) == ("failed", True)
    assert gpkernels.read_fit(tmp_path)["x"].shape == (2, 150)


def test_fit_saves_pymc_model_with_tuple_labels(tmp_path):
    def model():
        import pymc as pm

        with pm.Model(coords={"group": [("a", 1), ("b", 2)]}) as model:
            pm.Normal("y", pm.Normal("ℓ[0]", dims="group"), observed=[1.0, 2.0], dims="group")
        return model

    record = gpkernels.fit(Cell(model, sampler="pymc", **SHORT_RUN), tmp_path)
    assert record.status != "failed", record.reason
    assert pd.read_csv(tmp_path / "summary.csv")["quantity"].tolist() == ["ℓ[0][('a', 1)]", "ℓ[0][('b', 2)]"]
