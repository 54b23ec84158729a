"""Each model's log density and gradient, for one chain and under vmap. The form "pymc" is the native PyMC model."""

from gpkernels import suite

from .common import Suite, unit

NATIVE_PYMC_MODELS = ["multilevel", "coregional", "bikes"]


class Densities(Suite):
    param_names = ["model", "form", "chains", "device", "dtype"]
    params = (
        ["multilevel", "coregional", "bikes", "gp-regr", "gp-pois", "bikes-hourly", "bikes-exact"],
        ["tuned", "plain", "pymc"],
        [1, 4],
        ["cpu", "gpu"],
        ["float64"],
    )

    def setup(self, model: str, form: str, chains: int, device: str, dtype: str) -> None:
        if form == "pymc" and model not in NATIVE_PYMC_MODELS:
            raise NotImplementedError(f"{model} has no native PyMC model")
        self.timings = suite.density(model, form, chains, device, dtype)

    @unit("seconds")
    def track_log_density(self, *_: object) -> dict:
        return self.timings["log_density"]

    @unit("seconds")
    def track_gradient(self, *_: object) -> dict:
        return self.timings["gradient"]

    @unit("seconds")
    def track_compile(self, *_: object) -> float:
        return self.timings["compile"]
