"""Complete fits. All metrics of a benchmark configuration come from one fit."""

from gpkernels import models, suite
from gpkernels.errors import Skip

from .common import _FitSeries

DEFAULT_MODELS = ["multilevel", "coregional", "bikes", "gp-regr", "gp-pois"]
DEFAULT_SAMPLERS = ["numpyro", "blackjax", "pymc"]
OTHER_DEFAULT_FITS = [("bikes", "plain", "pymc"), ("bikes", "auto", "numpyro")]
# With 1,000 draws, the maximum R-hat over hundreds of parameters sometimes exceeds 1.01 by chance, which would leave
# gaps in the history.
DRAWS = 2000


class Fits(_FitSeries):
    param_names = ["model", "form", "sampler", "device", "dtype"]
    params = (
        ["multilevel", "coregional", "bikes", "gp-regr", "gp-pois", "bikes-hourly", "bikes-exact"],
        ["tuned", "plain", "auto"],
        ["numpyro", "blackjax", "pymc", "blackjax-low-rank", "blackjax-mclmc", "blackjax-chees", "blackjax-laps"],
        ["cpu", "gpu"],
        ["float64"],
    )

    def setup(self, model: str, form: str, sampler: str, device: str, dtype: str) -> None:
        if form not in models.FORMS:
            raise Skip(f"this commit has no form {form}")
        is_default = form == "tuned" and model in DEFAULT_MODELS and sampler in DEFAULT_SAMPLERS
        full = not is_default and (model, form, sampler) not in OTHER_DEFAULT_FITS
        self.record = suite.fit(model, form, sampler, device, dtype, full=full, draws=DRAWS)
