"""The election models' predictions in a year that was not fitted."""

import numpy as np
import pytest

from gpkernels.commands.predict import elections

YEARS = np.array([2000, 2004, 2008, 2010])
SHARED = {"mu": 0.1, "ls_region": 6.0, "region_effect": [[0.2, -0.1, 0.3]], "mean": np.zeros((2, 3))}
SHARED |= {"state_effect": [[0.5, 0.2, 0.4], [-0.3, 0.1, -0.2]]}


def compute_gram(lengthscale):
    return np.exp(-0.5 * ((YEARS[:, None] - YEARS) / lengthscale) ** 2)


def condition_on_fitted_years(covariance, values):
    is_fitted = np.resize(YEARS < 2010, len(covariance))
    gain = covariance[~is_fitted][:, is_fitted] @ np.linalg.inv(covariance[is_fitted][:, is_fitted])
    return gain @ np.ravel(values), covariance[~is_fitted][:, ~is_fitted] - gain @ covariance[is_fitted][:, ~is_fitted]


@pytest.mark.parametrize(
    ("parameters", "state_covariance"),
    [
        (
            {"var_region": 0.6, "ls_within": [4.0], "var_state": [1.0, 4.0], "corr": [0.7]},
            np.kron([[1, 1.4], [1.4, 4]], compute_gram(4)),
        ),
        (
            {"var_total": 1.0, "var_share": [0.2, 0.3, 0.5], "ls_state": 5.0, "ls_own": [2.0, 8.0]},
            sum(
                np.kron(np.diag(unit), 0.9 * compute_gram(5) + 1.5 * compute_gram(own))
                for unit, own in [([1, 0], 2), ([0, 1], 8)]
            ),
        ),
    ],
    ids=["coregional", "multilevel"],
)
def test_extend_log_odds_matches_dense_conditional(parameters, state_covariance):
    draws = {
        name: np.broadcast_to(value, (2, 10_000, *np.shape(value))) for name, value in (SHARED | parameters).items()
    }
    log_odds = dict(elections._extend_log_odds(draws, np.zeros(2), YEARS, np.random.default_rng(0)))
    actual = np.stack([log_odds[state][..., -1].ravel() for state in range(2)])
    region_mean, region_variance = condition_on_fitted_years(0.6 * compute_gram(6), SHARED["region_effect"])
    mean, covariance = condition_on_fitted_years(state_covariance, SHARED["state_effect"])
    np.testing.assert_allclose(actual.mean(1), 0.1 + region_mean + mean, atol=0.025)
    np.testing.assert_allclose(np.cov(actual), region_variance + covariance, rtol=0.04, atol=0.008)
