"""The time of each routine and gradient in gate.toml divided by its time at the commit given to `track --anchor`."""

import json
import os
import tomllib
from pathlib import Path

from .common import Suite, unit

GATE_CONFIG = tomllib.loads(Path(__file__).with_name("gate.toml").read_text(encoding="utf-8"))


class Anchored(Suite):
    param_names = ["benchmark", "device", "dtype"]
    params = [f"{kind} {name}" for kind in ("core", "gradient") for name in GATE_CONFIG[kind]], ["cpu"], ["float64"]

    def setup(self, benchmark: str, *_: object) -> None:
        path = Path(os.environ["ASV_CONF_DIR"], ".asv", "anchored", f"{os.environ.get('ASV_COMMIT')}.json")
        ratios = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        if benchmark not in ratios:
            raise NotImplementedError("this commit was not timed with --anchor")
        self.ratio = ratios[benchmark]

    @unit("time over the anchor's")
    def track_ratio(self, *_: object) -> float:
        return self.ratio
