"""Each numerical routine, with its gradient where it has parameters."""

from gpkernels import suite

from .common import Suite, unit

BATCHED_ROUTINES = ["cholesky", "solve", "correlate", "correlate-grid", "whiten"]
DENSE_ROUTINES = ["gram", "log-density", "kronecker", "condition", "hsgp-basis", "hsgp-scales", "stand-in"]
WIDTHS = {"gram": 3, "hsgp-basis": 20, "kronecker": 4}
DEVICES = ["cpu", "gpu"]
DTYPES = ["float64", "float32"]


class _Routines(Suite):
    param_names = ["core", "size", "batch", "device", "dtype"]

    def setup(self, routine: str, size: int, batch: int, device: str, dtype: str) -> None:
        self.samples = suite.core(routine, size, batch, WIDTHS.get(routine, 1), device, dtype)

    @unit("seconds")
    def track_time(self, *_: object) -> dict:
        return self.samples


class Batched(_Routines):
    params = BATCHED_ROUTINES, [5, 11], [50, 1000], DEVICES, DTYPES


class Dense(_Routines):
    params = DENSE_ROUTINES, [75, 512], [1], DEVICES, DTYPES
