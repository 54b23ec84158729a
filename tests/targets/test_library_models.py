"""Models as NumPyro's and PyMC's users write them, against those libraries and through the commands."""

import inspect
import json
from pathlib import Path

import arviz as az
import jax
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model

import gpkernels
from gpkernels import samplers
from gpkernels.targets import user
from gpkernels.targets.flat import SKIP_OPTIMIZATION

DIRECTORY = Path(__file__).parents[1] / "own_models"
NUMPYRO_MODELS = [
    f"numpyro_models.py:{name}"
    for name in (
        *("exact_gp", "hilbert_space_gp", "local_level", "scoped_components", "varying_intercepts"),
        *("imputed_covariate", "neural_network"),
    )
]
PYMC_MODELS = [
    f"pymc_models.py:{name}"
    for name in (
        *("hsgp", "hsgp_rational_quadratic", "hsgp_periodic", "marginal", "latent", "kronecker"),
        *("labelled_groups", "imputation"),
    )
]
pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def prepare_model(name, directory):
    """Return the model's path, a CSV file of its columns in `directory`, and the function with its arguments."""
    function, rows = user.import_model(model := str(DIRECTORY / name)), pd.read_csv(DIRECTORY / "rows.csv")
    names = inspect.signature(getattr(function, "fn", function)).parameters
    arguments = {key: rows[key.lower()].to_numpy() for key in names if key.lower() in rows}
    pd.DataFrame(arguments).rename(columns=str.lower).to_csv(data := directory / "data.csv")
    return model, data, function, arguments


def evaluate_with_gradient(function, point):
    return jax.jit(jax.value_and_grad(function), compiler_options=SKIP_OPTIMIZATION)(point)


@pytest.mark.parametrize("name", NUMPYRO_MODELS)
def test_load_matches_numpyro_potential_and_gradient(name, tmp_path):
    model, data, function, arguments = prepare_model(name, tmp_path)
    target = gpkernels.load(model, data=data)
    expected = jax.jit(
        lambda key: initialize_model(key, function, model_kwargs=arguments).param_info,
        compiler_options=SKIP_OPTIMIZATION,
    )(jax.random.key(0))
    value, gradient = evaluate_with_gradient(target.log_density, expected.z)
    assert target.centre.keys() == expected.z.keys()
    np.testing.assert_allclose(value, -expected.potential_energy)
    for site, derivative in gradient.items():
        np.testing.assert_allclose(derivative, -expected.z_grad[site], atol=1e-10)


@pytest.mark.parametrize("name", PYMC_MODELS)
def test_load_matches_pymc_density_and_its_finite_difference(name, tmp_path):
    model, data, function, arguments = prepare_model(name, tmp_path)
    target, rng = gpkernels.load(model, data=data), np.random.default_rng(0)
    point, direction = ({key: rng.uniform(-1, 1, leaf.shape) for key, leaf in target.centre.items()} for _ in range(2))
    compute_logp = function(**arguments).compile_logp(mode="FAST_COMPILE")  # evaluated by NumPy and SciPy
    value, gradient = evaluate_with_gradient(target.log_density, point)
    low, high = (compute_logp({key: point[key] + step * direction[key] for key in point}) for step in (-1e-5, 1e-5))
    np.testing.assert_allclose(value, compute_logp(point))
    derivative = sum(np.vdot(gradient[key], direction[key]) for key in point)
    np.testing.assert_allclose(derivative, (high - low) / 2e-5, rtol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", NUMPYRO_MODELS + PYMC_MODELS)
def test_bench_and_fit_run_the_model(name, cli, tmp_path):
    model, data, *_ = prepare_model(name, tmp_path)
    options = model, "--data", data, "--chains=2", "--warmup=50", "--draws=50", "--json"
    foreign_sampler = "pymc" if name in NUMPYRO_MODELS else "blackjax"
    for command in ("bench", "--sampler", foreign_sampler), ("fit", "--out", tmp_path / "fit"):
        result = cli(*command, *options)
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout)["ess_bulk"] > 1
    assert (tmp_path / "fit/index.html").exists()


@pytest.mark.exhaustive
def test_bench_runs_periodic_hsgp_on_every_sampler(cli, tmp_path):
    model, data, *_ = prepare_model("pymc_models.py:hsgp_periodic", tmp_path)
    options = [f"--sampler={name}" for name in samplers.SAMPLERS]
    result = cli("bench", model, "--data", data, *options, "--warmup=100", "--draws=50", "--json")
    assert result.returncode == 0, result.stderr
    assert [json.loads(line)["sampler"] for line in result.stdout.splitlines()] == list(samplers.SAMPLERS)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [*NUMPYRO_MODELS[2::2], "pymc_models.py:hsgp_periodic", "pymc_models.py:marginal"])
def test_fit_agrees_with_the_librarys_own_sampler(name, cli, tmp_path):
    model, data, function, arguments = prepare_model(name, tmp_path)
    if name in NUMPYRO_MODELS:
        mcmc = MCMC(NUTS(function), num_warmup=500, num_samples=2000, num_chains=2, progress_bar=False)
        mcmc.run(jax.random.key(1), **arguments)
        expected = {site: np.asarray(draws) for site, draws in mcmc.get_samples(group_by_chain=True).items()}
    else:
        options = {"tune": 500, "chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
        trace = pm.sample(2000, model=function(**arguments), nuts_sampler="pymc", **options)
        expected = {site: draws.to_numpy() for site, draws in trace.posterior.items()}
    result = cli("bench", model, "--data", data, "--sampler=blackjax", "--draws=2000", "--target-accept=0.9",
                 "--save-reference", "--reference", tmp_path / "moments.csv")  # fmt: skip
    assert result.returncode == 0, result.stderr
    moments = pd.read_csv(tmp_path / "moments.csv", dtype={"index": str}, keep_default_na=False)
    assert set(moments["name"]) == set(expected)
    z_scores = []
    for row in moments.to_dict("records"):
        draws = expected[row["name"]][:, :, *map(int, row["index"].split())]
        draws = np.log(draws) if row["scale"] == "log" else draws
        for moment, value in ("mean", draws.mean()), ("sd", draws.std(ddof=1)):
            standard_error = np.hypot(row[f"mcse_{moment}"], az.mcse(draws, method=moment))
            z_scores.append(abs(row[moment] - value) / standard_error)
    print(f"{name}: the largest of {len(z_scores)} differences is {max(z_scores):.2f} standard errors")
    assert max(z_scores) < 4
