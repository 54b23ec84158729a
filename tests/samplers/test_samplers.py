"""The sampler drivers and their adaptation, called directly."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import blackjax
import jax
import numpy as np
import optax
import pytest
from jax.extend.core import jaxprs_in_params

import gpkernels
from gpkernels import Cell, samplers
from gpkernels.measure import process
from gpkernels.samplers import blackjax_chees, blackjax_laps

COVARIANCE = np.array([[4.0, 1.8, 0.0], [1.8, 1.0, 0.0], [0.0, 0.0, 0.01]])


def build_gaussian():
    return (lambda x: -0.5 * x @ np.linalg.inv(COVARIANCE) @ x), np.zeros(3)


def build_sampler(name, chains, chain_method="vectorised", **options):
    settings = Cell("gp-regr", **options).build_settings(chain_method, 0.8)
    starting_points = np.random.default_rng(0).uniform(-1, 1, (chains, 3))
    return samplers.get_sampler_class(name)(gpkernels.load(build_gaussian), starting_points, settings)


def list_equations(sampler):
    equations = []

    def collect_equations(jaxpr):
        for equation in jaxpr.eqns:
            equations.append(equation)
            for inner in jaxprs_in_params(equation.params):
                collect_equations(inner)

    def lower(jitted, *arguments):
        collect_equations(jitted.trace(*arguments).jaxpr.jaxpr)
        return jitted.lower(*arguments)

    sampler.lower_programs(lower)
    return equations


def test_vectorised_numpyro_has_no_batched_loop_over_its_draws():
    """A batched loop applies a select to all stored draws in every iteration."""
    equations = list_equations(build_sampler("numpyro", 4, draws=77))
    loops = [equation for equation in equations if equation.primitive.name == "while"]
    (outer,) = (loop for loop in loops if any(77 in value.aval.shape for value in loop.outvars))
    assert outer.params["cond_jaxpr"].out_avals[0].shape == ()


@pytest.mark.parametrize("name", ["blackjax-chees", "blackjax-laps"])
def test_ensemble_samplers_have_no_loop_over_chains_and_no_batched_loop(name):
    equations = list_equations(build_sampler(name, 37, warmup=50, draws=5))
    assert 37 not in [equation.params["length"] for equation in equations if equation.primitive.name == "scan"]
    loops = [equation for equation in equations if equation.primitive.name == "while"]
    assert {loop.params["cond_jaxpr"].out_avals[0].shape for loop in loops} == {()}


def test_chees_adapt_matches_blackjax_chees_adaptation():
    sampler, key = build_sampler("blackjax-chees", 16, warmup=70), jax.random.key(1)
    chains, parameters = jax.jit(sampler.adapt)(key, sampler.starting_points)
    (expected_chains, expected), _ = blackjax.chees_adaptation(
        sampler.flat_target.log_density, 16, mass_matrix_estimation="diagonal"
    ).run(
        key,
        sampler.starting_points,
        blackjax_chees.INITIAL_STEP_SIZE,
        optax.adam(blackjax_chees.LEARNING_RATE),
        70,
        max_sampling_steps=blackjax_chees.JITTER_PERIOD,
    )
    assert not np.allclose(expected["inverse_mass_matrix"], 1)
    for name, value in parameters.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-6)
    np.testing.assert_allclose(chains.position, expected_chains.position, atol=1e-5)


def test_laps_keeps_step_size_that_met_acceptance_target():
    adaptation = blackjax_laps._StepSizeAdaptation(SimpleNamespace(step_size=2.0), 10, 15, 0.7)
    statistics = {"equipartition_diagonal": np.ones(3), "observables": 0.0, "observables_for_bias": 0.0}
    state, step_sizes = adaptation.initial_state, []
    for acceptance in 0.95, 0.71, 0.2:
        state, _ = adaptation.update(state, statistics | {"acceptance_probability": acceptance})
        step_sizes.append(state.step_size)
    assert step_sizes == pytest.approx([4, 4, 4])


def test_laps_draws_match_target_covariance():
    output = build_sampler("blackjax-laps", 256, warmup=300, draws=50).draw_samples(50)
    draws = output.draws["x"].reshape(-1, 3)
    np.testing.assert_allclose(np.cov(draws.T).diagonal(), COVARIANCE.diagonal(), rtol=0.1)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.9, abs=0.02)
    assert (output.steps == 30).all()  # 15 steps of two gradients


@pytest.mark.parametrize(
    ("name", "chain_method"), [("numpyro", "vectorised"), *(("pymc", method) for method in samplers.CHAIN_METHODS)]
)
def test_execution_context_is_entered_after_compiling_the_loop(name, chain_method):
    def record_events():
        events = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, seconds, **_: event.endswith("backend_compile_duration") and events.append(seconds)
        )

        @contextmanager
        def record_context():
            events.append("enter")
            yield
            events.append("exit")

        settings = Cell("gp-regr", warmup=5, draws=5).build_settings(chain_method, 0.8)
        target = gpkernels.load("gp-regr")
        samplers.get_sampler_class(name)(
            target, np.zeros((2, 3)), replace(settings, execution_context=record_context)
        ).draw_samples(5)
        return events

    # Run in a subprocess, because importing PyMC changes JAX's settings.
    environment = process.build_worker_environment("cpu", "float64", parallel_chains=2)
    events = process.call_in_subprocess("operator:call", record_events, settings=environment, timeout=300)
    assert (events.count("enter"), events[-1]) == (1, "exit")
    durations = [event for event in events if not isinstance(event, str)]
    assert events.index(max(durations)) < events.index("enter")


def test_low_rank_adaptation_starts_sampling_from_a_draw():
    target = gpkernels.load(lambda: (lambda x: -(x**2).sum() / 2, np.zeros(20)))
    settings = Cell("gp-regr", warmup=200, draws=4).build_settings("vectorised", 0.8)
    starting_points = np.random.default_rng(0).uniform(-2, 2, (24, 20))
    first_draws = (
        samplers.get_sampler_class("blackjax-low-rank")(target, starting_points, settings)
        .draw_samples(4)
        .draws["x"][:, 0]
    )
    assert first_draws.var() == pytest.approx(1, abs=0.2)
