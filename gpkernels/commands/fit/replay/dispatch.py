"""Selection of the `Replay` for a target."""

from typing import Any

from gpkernels.commands.fit.replay import Arrays, Replay
from gpkernels.commands.fit.replay.numpyro_replay import NumPyroReplay
from gpkernels.targets.numpyro_target import NumPyroTarget


def build_replay(target: Any) -> tuple[Replay, Arrays]:
    """Return the replay of a NumPyro or PyMC `target`, and the values of its `pm.Data`."""
    if isinstance(target, NumPyroTarget):
        return NumPyroReplay(target), {}
    from gpkernels.commands.fit.replay.pymc_replay import PyMCReplay, get_data

    return PyMCReplay(target.model), get_data(target.model)
