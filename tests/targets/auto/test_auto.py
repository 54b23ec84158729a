"""When the automatic form leaves a model alone, and how it is measured."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gpkernels
from auto_table import ROWS
from gpkernels.targets.auto import WhitenedTarget

ROOT = Path(__file__).parents[3]
DESIGN = np.exp(-0.5 * (np.linspace(0, 10, 50)[:, None] - np.linspace(0, 10, 12)) ** 2)
UNCHANGED = {"marginal_gp", "independent_regression"}


def build_regression(square=jnp.square, width=12):
    def compute_log_density(z):
        return -(z @ z + 100 * square(DESIGN[:, :width] @ z - 1).sum()) / 2

    return compute_log_density, np.zeros(width)


def build_reverse_mode_only():
    square = jax.custom_vjp(jnp.square)
    square.defvjp(lambda x: (square(x), x), lambda x, cotangent: (2 * x * cotangent,))
    return build_regression(square)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("gp-regr", "no latent variable enters a linear predictor"),
        (lambda: build_regression(width=3), "it has 3 weights"),
        (f"{ROOT}/{ROWS['independent_regression']}", "already well conditioned"),
        (build_reverse_mode_only, "the analysis failed with TypeError"),
    ],
    ids=["no weights", "few weights", "well conditioned", "no second derivative"],
)
def test_model_is_left_as_written_with_a_reason(model, reason):
    target = gpkernels.load(model, "auto")
    assert target.setup_note.startswith("left as written") and reason in target.setup_note
    assert target.log_density(target.centre) == gpkernels.load(model, "plain").log_density(target.centre)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 0.1)])
def test_gaussian_without_hyperparameters_becomes_standard_normal(dtype, tolerance):
    target = gpkernels.load(build_regression, "auto", dtype=dtype)
    u = jax.jit(target.init)(jax.random.key(0))
    gradient = jax.jit(jax.grad(target.log_density))(u)["weights"]
    assert gradient.dtype == dtype
    np.testing.assert_allclose(gradient, -u["weights"], atol=tolerance)


def test_record_counts_the_setup_and_matches_the_reference():
    record = gpkernels.run(gpkernels.Cell("gp-pois", "auto", "blackjax"))
    assert (record.form, record.status, record.reference) == ("auto", "ok", True)
    assert record.notes[0].startswith("whitened 11 weights (z)")
    phases = record.setup_seconds, record.compile_seconds, record.warmup_seconds, record.sampling_seconds
    assert record.wall_seconds >= sum(phases)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ROWS)
def test_documented_model_has_an_exact_change_of_variables(name, monkeypatch, check_change_of_variables):
    monkeypatch.chdir(ROOT)
    target = gpkernels.load(ROWS[name], "auto")
    if name in UNCHANGED:
        assert not isinstance(target, WhitenedTarget)
    else:
        check_change_of_variables(target)
