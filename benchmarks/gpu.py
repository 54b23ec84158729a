"""Sizes intended only for a GPU. The fits are in the full tier."""

from gpkernels import suite

from .common import _FitSeries
from .cores import BATCHED_ROUTINES, DTYPES, _Routines


class Batched(_Routines):
    params = BATCHED_ROUTINES, [11], [10_000, 100_000], ["gpu"], DTYPES


class Dense(_Routines):
    params = ["gram", "log-density", "condition"], [2048, 8192], [1], ["gpu"], DTYPES


class Chains(_FitSeries):
    """Vectorised chains that divide 8,192 draws among them, with at least 32 per chain."""

    param_names = ["model", "sampler", "chains", "device", "dtype"]
    params = (
        ["bikes", "bikes-hourly"],
        ["numpyro", "blackjax-chees", "blackjax-laps"],
        [4, 128, 1024, 4096],
        ["gpu"],
        DTYPES,
    )

    def setup(self, model: str, sampler: str, chains: int, device: str, dtype: str) -> None:
        draws = max(32, 8192 // chains)
        self.record = suite.fit(model, "tuned", sampler, device, dtype, full=True, chains=chains, draws=draws)
