"""`predict` and `compare` on saved fits of a conjugate regression."""

import json
import shutil
from pathlib import Path

import arviz
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gpkernels
from gpkernels import Cell, UsageError
from gpkernels.commands.fit import storage

MODELS = Path(__file__).with_name("regressions.py")
NOISE = 0.5
X = np.random.default_rng(0).uniform(-1, 1, 40)
Y = 1 + X + NOISE * np.random.default_rng(1).normal(size=40)
NEW_X = np.array([-3.0, 0.0, 0.5])


def compute_predictive(x, y, new_x):
    """Return the exact predictive distribution of the regression at `new_x`."""
    design, new_design = np.vander(x, 2), np.vander(new_x, 2)
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / NOISE**2)
    variance = np.diag(new_design @ covariance @ new_design.T) + NOISE**2
    return stats.norm(new_design @ covariance @ design.T @ y / NOISE**2, np.sqrt(variance))


def fit_regression(directory, name, **options):
    """Fit the model `name` by relative paths in `directory`, and return the directory of the fit."""
    shutil.copy(MODELS, directory)
    pd.DataFrame({"x": X, "y": Y}).to_csv(directory / "train.csv", index=False)
    pd.DataFrame({"x": [*NEW_X, *X]}).to_csv(directory / "new.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        cell = Cell(f"regressions.py:{name}", data="train.csv", chains=2, warmup=200, draws=2000, **options)
        record = gpkernels.fit(cell, "fit")
    assert record.status == "ok", record.reason
    (directory / "train.csv").unlink()
    return directory / "fit"


def assert_exact_predictions(fitted, draws):
    expected, new = compute_predictive(X, Y, NEW_X), draws["y"][..., : len(NEW_X)]
    np.testing.assert_allclose((new.mean(("chain", "draw")) - expected.mean()) / expected.std(), 0, atol=0.07)
    np.testing.assert_allclose(new.std(("chain", "draw")), expected.std(), rtol=0.05)
    for name in "mu", "y_mean":
        np.testing.assert_allclose(draws[name][..., len(NEW_X) :], gpkernels.read_fit(fitted)["mu"], atol=1e-12)


def compute_exact_loo():
    return sum(compute_predictive(np.delete(X, i), np.delete(Y, i), X[[i]]).logpdf(Y[i])[0] for i in range(len(X)))


def copy_fit(fitted, path, edit):
    with storage.open_tree(fitted) as tree:
        edit(tree.load())
        storage.write_tree(tree, path)
    return path


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return fit_regression(tmp_path_factory.mktemp("linear"), "linear")


def test_predict_matches_closed_form_from_another_directory(cli, fitted, tmp_path):
    arguments = "predict", fitted, "--data", fitted.parent / "new.csv", "--out", "out"
    result = cli(*arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "changed" not in result.stderr
    assert_exact_predictions(fitted, arviz.from_netcdf(tmp_path / "out" / "predictions.nc").predictions)
    assert (tmp_path / "out" / "predictions.png").exists()
    assert "--overwrite" in cli(*arguments, cwd=tmp_path).stderr


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "form"), [("linear_in_pymc", "plain"), ("linear_from_file", "auto")])
def test_predict_and_loo_match_closed_form_for_other_kinds_of_model(tmp_path, name, form):
    fitted = fit_regression(tmp_path, name, form=form)
    assert_exact_predictions(fitted, gpkernels.predict(fitted, tmp_path / "new.csv"))
    assert arviz.loo(arviz.from_netcdf(fitted / "fit.nc")).elpd == pytest.approx(compute_exact_loo(), abs=0.15)
    assert (fitted / "fitted-curve.png").exists()


def test_fit_saves_plots_and_log_likelihood_for_arviz(fitted):
    assert {"fitted-curve.png", "posterior-predictive-check.png"} <= {path.name for path in fitted.iterdir()}
    assert arviz.loo(arviz.from_netcdf(fitted / "fit.nc")).elpd == pytest.approx(compute_exact_loo(), abs=0.15)


def test_predict_reports_changed_source(fitted, tmp_path):
    edited, rows = tmp_path / "edited.py", fitted.parent / "new.csv"
    edited.write_text(MODELS.read_text() + "# a comment\n")
    with pytest.warns(UserWarning, match="has changed since the fit"):
        gpkernels.predict(fitted, rows, model=f"{edited}:linear")
    edited.write_text(MODELS.read_text().replace("NOISE = 0.5", "NOISE = 0.6"))
    with pytest.raises(UsageError, match=r"no longer gives the fit's log likelihood.*has changed since the fit"):
        gpkernels.predict(fitted, rows, model=f"{edited}:linear")


def test_predict_rejects_missing_covariate(fitted, tmp_path):
    (tmp_path / "rows.csv").write_text("y\n1\n")
    with pytest.raises(UsageError, match="no column or array 'x'"):
        gpkernels.predict(fitted, tmp_path / "rows.csv")


@pytest.mark.parametrize("read", [gpkernels.read_fit, lambda path: gpkernels.predict(path, "rows.csv")])
def test_missing_fit_is_usage_error(tmp_path, read):
    with pytest.raises(UsageError, match="no saved fit"):
        read(tmp_path)


def test_compare_ranks_by_exact_loo_and_warns_of_high_pareto_k(cli, fitted, tmp_path):
    def add_heavy_tail(tree):
        tree["log_likelihood"]["y"][..., 0] -= 3 * np.random.default_rng(0).exponential(size=(2, 2000))

    worse = copy_fit(fitted, tmp_path / "worse.nc", add_heavy_tail)
    best, second = map(json.loads, cli("compare", worse, fitted, "--json").stdout.splitlines())
    assert (best["fit"], best["high_pareto_k_count"], second["high_pareto_k_count"]) == (str(fitted), 0, 1)
    assert best["elpd"] == pytest.approx(compute_exact_loo(), abs=0.15)
    assert best["wall_seconds"] == json.loads(arviz.from_netcdf(fitted / "fit.nc").attrs["record"])["wall_seconds"]
    assert "1 of 40 observations have a Pareto k above 0.70" in cli("compare", worse, fitted).stdout


def test_compare_rejects_different_observations(fitted, tmp_path):
    def change_observation(tree):
        tree["observed_data"]["y"][3] += 0.01

    with pytest.raises(UsageError, match="different observations"):
        gpkernels.compare(fitted, copy_fit(fitted, tmp_path / "other.nc", change_observation))


def test_compare_rejects_fit_without_log_likelihood(fitted):
    with pytest.raises(UsageError, match="no pointwise log likelihood"):
        gpkernels.compare(fitted, Path(__file__).parents[2] / "expected" / "bikes-1.nc")
