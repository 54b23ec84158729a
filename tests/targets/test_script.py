"""Importing a model from a script that does other things too."""

import sys

import jax
import pytest
from numpyro.infer import MCMC

import gpkernels

NUMPYRO_SCRIPT = """
from __future__ import annotations
import argparse
import jax, numpyro
from numpyro.distributions import Normal
from numpyro.infer import MCMC, NUTS

numpyro.enable_x64(False)
numpyro.set_platform("cuda")
jax.config.update("jax_num_cpu_devices", 7)
parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int, default=4)
options = parser.parse_args()

def first():
    numpyro.sample("a", Normal().expand([options.size]))

mean = 0.0
mcmc = MCMC(NUTS(first), num_warmup=5, num_samples=5)
mcmc.run(jax.random.key(0))
mean = mcmc.get_samples()["a"].mean()

def second():
    numpyro.sample("b", Normal(0, SCALE))

def third():
    numpyro.sample("c", Normal(mean))

SCALE = 2
MCMC(NUTS(second), num_warmup=5, num_samples=5).run(jax.random.key(0))
open(__file__ + ".results", "w").close()
"""
PYMC_SCRIPT = """
import pymc as pm

with pm.Model() as model:
    pm.Normal("draft")
    trace = pm.sample()
print(trace.posterior)

with pm.Model() as model:
    mu = pm.Normal("mu")
with model:
    pm.Normal("y", mu, 1, observed=[1.0, 1.0, 1.0])
    estimate = pm.find_MAP()
with model:
    pm.Normal("forecast", mu, 1)
"""


@pytest.fixture
def script_path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["gpkernels", "--unknown"])
    (path := tmp_path / "script.py").write_text(NUMPYRO_SCRIPT)
    return path


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_load_uses_script_defaults_and_the_requested_dtype(script_path, dtype):
    run, platforms = MCMC.run, jax.config.jax_platforms
    centre = gpkernels.load(f"{script_path}:first", dtype=dtype).centre["a"]
    assert (centre.shape, centre.dtype) == ((4,), dtype)
    assert (MCMC.run, jax.config.jax_platforms, jax.config.jax_enable_x64) == (run, platforms, True)
    assert sys.argv == ["gpkernels", "--unknown"]


def test_load_skips_the_fits_of_other_models_and_stops_at_its_own(script_path):
    assert gpkernels.load(f"{script_path}:second").centre.keys() == {"b"}
    assert not script_path.with_suffix(".py.results").exists()


def test_load_rejects_a_model_that_depends_on_a_skipped_fit(script_path):
    with pytest.raises(gpkernels.UsageError, match="name 'mean' is not defined"):
        gpkernels.load(f"{script_path}:third")


def test_load_takes_the_last_module_level_pymc_model_as_it_is_fitted(script_path, capsys):
    script_path.write_text(PYMC_SCRIPT)
    target = gpkernels.load(f"{script_path}:model")
    assert target.centre.keys() == {"mu"}
    compute_gradient = jax.jit(jax.grad(lambda mu: target.log_density({"mu": mu})))
    assert (compute_gradient(0.75), compute_gradient(1.75)) == pytest.approx((0, -1 / 0.5**2))
    assert capsys.readouterr().out == ""
    with pytest.raises(gpkernels.UsageError, match="takes no --data or --arg"):
        gpkernels.load(target.model, args={"n": 1})
