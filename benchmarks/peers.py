"""Each routine interleaved with its peers on the same inputs, after checking that the outputs agree. Full tier only."""

from gpkernels import suite

from .common import Suite, unit


class Peers(Suite):
    param_names = ["case", "peer", "device", "dtype"]
    params = (
        # The routine, then size × batch × width.
        [
            "cholesky 11x50x1",
            "solve 11x50x1",
            "correlate 11x50x1",
            "correlate-grid 11x50x1",
            "whiten 11x50x1",
            "log-density 256x1x1",
            "log-density 2048x1x1",
            "gram 1024x1x1",
            "gram 1024x1x4",
            "kronecker 75x1x4",
            "condition 512x1x1",
            "hsgp-basis 700x1x20",
            "hsgp-scales 75x1x1",
            "stand-in 75x1x1",
        ],
        ["gpkernels", "jax", "tinygp", "gpjax", "numpyro", "pymc"],
        ["cpu", "gpu"],
        ["float64"],
    )

    def setup(self, case: str, peer: str, device: str, dtype: str) -> None:
        routine, shape = case.split()
        self.result = suite.race(routine, *map(int, shape.split("x")), peer, device, dtype)

    @unit("seconds")
    def track_time(self, *_: object) -> dict:
        return self.result["seconds"]

    @unit("peer's time over ours")
    def track_speed_up(self, *_: object) -> float:
        return self.result["ratio"]
