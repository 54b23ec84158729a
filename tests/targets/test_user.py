"""Loading and benchmarking a user's model, mostly through the command line."""

import json
import shutil
from functools import partial
from pathlib import Path

import jax
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import initialize_model
from scipy import stats

import gpkernels
from gpkernels.samplers.chains import draw_starting_points
from gpkernels.targets import user


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "own_models", tmp_path / "work")


def parse_records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize("kind", ["in_numpyro", "in_pymc", "in_jax"])
def test_bench_matches_conjugate_posterior_for_each_model_kind_and_sampler(cli, model_directory, kind):
    precision = 1 / 4 + 20
    header = "name,index,scale,mean,sd,mcse_mean,mcse_sd"
    (model_directory / "exact.csv").write_text(f"{header}\nmu,,linear,{20 / precision},{precision**-0.5},0,0\n")
    options = "--target-accept", 0.85, "--max-tree-depth", 6, "--dense-mass", "--until-ess", 2500
    result = cli(
        "bench",
        f"trial.py:{kind}",
        "--arg",
        "n=20",
        "--reference",
        "exact.csv",
        *options,
        "--json",
        cwd=model_directory,
    )
    assert result.returncode == 0, result.stderr
    assert "a model that prints" in result.stderr
    assert [record["sampler"] for record in parse_records(result)] == ["numpyro", "blackjax", "pymc"]
    for record in parse_records(result):
        assert (record["status"], record["reference"], record["args"]) == ("ok", True, {"n": 20})
        assert (record["target_accept"], record["max_tree_depth"], record["dense_mass"]) == (0.85, 6, True)
        assert record["ess_bulk"] >= 2500
        assert record["draws"] > 1000
        assert record["wrapped"] == (record["sampler"] == "pymc" and kind != "in_pymc")


def test_bench_reports_centred_funnel_as_unconverged_with_advice(cli, model_directory):
    result = cli("bench", "trial.py:funnel", "--sampler", "numpyro", cwd=model_directory)
    assert result.returncode == 0
    assert all(fragment in result.stdout for fragment in ("unconverged", "ESS of v", "next: "))


def test_bench_checks_later_runs_against_saved_reference(cli, model_directory):
    command = "bench", "trial.py:in_numpyro", "--sampler", "numpyro", "--report", "mu", "--json"
    assert cli(*command, "--save-reference", cwd=model_directory).returncode == 0
    saved = (model_directory / "trial.in_numpyro.reference.csv").read_text()
    assert "twice" not in saved
    assert "exists" in cli(*command, "--save-reference", cwd=model_directory).stderr

    (model_directory / "helper.py").write_text((model_directory / "helper.py").read_text().replace("2.0", "0.25"))
    result = cli(*command, cwd=model_directory)
    assert (result.returncode, parse_records(result)[0]["status"]) == (1, "wrong")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("broken.py:f", "broken.py:2: `import nowhere`: ModuleNotFoundError"),
        ("trial.py:nan", "the log density is nan at the start"),
    ],
)
def test_bench_exits_2_with_one_line_for_invalid_model(cli, model_directory, model, message):
    (model_directory / "broken.py").write_text("import os\nimport nowhere\n")
    result = cli("bench", model, cwd=model_directory)
    (line,) = result.stderr.replace("a model that prints\n", "").splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert message in line


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("missing.py:f", {}, "no Python file"),
        ("trial.py:in_stan", {}, "no function 'in_stan'; it defines in_numpyro, in_pymc"),
        ("trial.py:discrete", {}, "'k' is discrete"),
        ("trial.py:discrete_in_pymc", {}, "'k' is discrete"),
        ("trial.py:raises", {}, r"trial.py:\d+: .*undefined.*NameError"),
        ("trial.py:nothing", {}, "returns int"),
        ("trial.py:in_jax", {"args": {"m": 3}}, "unexpected keyword argument 'm'"),
        ("trial.py:in_numpyro", {"report": ["sigma"]}, "unknown quantity 'sigma': choose from mu, twice"),
    ],
)
def test_load_names_the_cause_of_an_invalid_model(model_directory, monkeypatch, model, options, message):
    monkeypatch.chdir(model_directory)
    with pytest.raises(gpkernels.UsageError, match=message):
        gpkernels.load(model, **options)


def test_convert_user_errors_ignores_builtin_model():
    with pytest.raises(KeyError), user.convert_user_errors("gp-regr"):
        raise KeyError("x")


@pytest.mark.parametrize("model", ["model.py:function", lambda: None])
def test_convert_user_errors_raises_usage_error_for_user_model(model):
    with pytest.raises(gpkernels.UsageError, match="KeyError: 'x'"), user.convert_user_errors(model):
        raise KeyError("x")


def test_convert_user_errors_quotes_the_line_of_a_callable_without_code(tmp_path, monkeypatch):
    def raise_error(key):
        raise KeyError(key)

    monkeypatch.chdir(tmp_path)
    with pytest.raises(gpkernels.UsageError, match=r"test_user.py:\d+: `raise KeyError\(key\)`"):
        gpkernels.load(partial(raise_error, "x"))


def test_load_accepts_a_density_that_is_built_from_a_numpyro_model():
    def build_density():
        info = initialize_model(jax.random.key(0), lambda: numpyro.sample("mu", dist.Normal(1, 2)))
        return (lambda point: -info.potential_fn(point)), info.param_info.z

    assert gpkernels.load(build_density).log_density({"mu": 0.0}) == pytest.approx(stats.norm.logpdf(0, 1, 2))


def test_load_accepts_a_numpyro_model_that_starts_with_a_scan_or_a_key():
    def walk():
        scan(lambda level, _: (numpyro.sample("level", dist.Normal(level)), None), 0.0, None, length=3)

    def project():
        numpyro.sample("mu", dist.Normal(jax.random.normal(numpyro.prng_key())))

    assert gpkernels.load(walk).log_joint({"level": [1, 1, 3]}) == pytest.approx(stats.norm.logpdf([1, 0, 2]).sum())
    expected = stats.norm.logpdf(jax.random.normal(jax.random.key(0)))
    assert gpkernels.load(project).log_density({"mu": 0.0}) == pytest.approx(expected)


def test_chains_of_a_pymc_model_start_within_1_of_its_initial_point():
    import pymc as pm

    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Normal("limit", 100, 5), observed=[20.0, 50.0, 70.0])
    offsets = draw_starting_points(gpkernels.load(model), chains=20, seed=0) - 100
    assert 0.5 < abs(offsets).max() < 1


def test_bench_rejects_two_forms_that_both_run_the_model_as_written(cli):
    result = cli("bench", "model.py:f", "--form", "plain", "--form", "tuned")
    assert (result.returncode, result.stdout) == (2, "")
    assert "both run model.py:f as written" in result.stderr


def test_describe_unused_options_names_each_option_without_effect():
    cell = gpkernels.Cell(
        "bikes", sampler="blackjax-chees", target_accept=0.9, max_tree_depth=5, chain_method="parallel"
    )
    notes = cell.describe_unused_options("vectorised", is_nuts=False)
    assert [note.split()[0] for note in notes] == ["target_accept", "max_tree_depth", "chain_method"]
    assert cell.describe_unused_options("parallel", is_nuts=True) == []
