"""A sibling module that the model file imports."""

import numpy as np

PRIOR_SD = 2.0


def make_observations(n):
    return np.linspace(0, 2, n)
